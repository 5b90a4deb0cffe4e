"""Corrupt or deleted cache entries are detected and rebuilt."""

import os
import shutil

import numpy as np
import pytest

import geoload
from tests.support.samples import assert_same_bits, read_scene
from tests.support.storage import override_store_policy
from tests.support.stored_files import CORRUPTIONS, modify_in_place


def overwrite_pixels(file):
    file.seek(140_000)
    file.write(b"wrong")


@pytest.mark.parametrize("array", ["tiles", "tiles_valid"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_shard_is_rebuilt(imagery_directory, cache_directory, corruption, array):
    expected = read_scene(geoload.open(imagery_directory / "a.tif"))
    CORRUPTIONS[corruption](*cache_directory.glob(f"packs/*/{array}/c.*"))
    assert_same_bits(read_scene(geoload.open(imagery_directory / "a.tif")), expected)


def test_shard_truncated_while_mapped_does_not_crash_the_process(imagery_directory, cache_directory):
    tileset = geoload.open(imagery_directory / "a.tif")
    expected = read_scene(tileset)
    CORRUPTIONS["emptied"](*cache_directory.glob("packs/*/tiles/c.*"))
    assert_same_bits(read_scene(tileset), expected)


def test_modification_of_a_verified_chunk_is_detected(imagery_directory, cache_directory):
    tileset = geoload.open(imagery_directory / "b.tif")
    expected = read_scene(tileset)
    (path,) = cache_directory.glob("packs/*/tiles/c.*")
    modify_in_place(path, overwrite_pixels)
    assert_same_bits(read_scene(tileset), expected)


def test_corruption_with_unchanged_timestamps_is_detected_after_the_checksum_ttl(
    imagery_directory, cache_directory, monkeypatch
):
    override_store_policy(monkeypatch, checksum_ttl_seconds=0)
    tileset = geoload.open(imagery_directory / "b.tif")
    expected = read_scene(tileset)
    (path,) = cache_directory.glob("packs/*/tiles/c.*")
    status = path.stat()
    modify_in_place(path, overwrite_pixels)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_same_bits(read_scene(tileset), expected)


def test_corrupt_cached_statistics_are_recomputed(imagery_directory, cache_directory):
    expected = geoload.open(imagery_directory).stats().mean
    (path,) = cache_directory.glob("results/*")
    path.write_text(path.read_text().replace('"mean": [', '"mean": [1'))
    assert np.array_equal(geoload.open(imagery_directory).stats().mean, expected)


def test_cache_can_be_deleted_while_in_use(imagery_directory, cache_directory, monkeypatch):
    override_store_policy(monkeypatch, max_map_count=0)
    tileset = geoload.open(imagery_directory)
    expected = read_scene(tileset)
    shutil.rmtree(cache_directory)
    assert_same_bits(read_scene(tileset), expected)
