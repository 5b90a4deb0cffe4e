"""The permissions of a shared cache and of a private cache."""

import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import geoload
from geoload.cache.directory import Cache
from geoload.cache.eviction import evict_entries
from tests.support.imagery import create_noise, write_raster
from tests.support.maintenance import fill_cache, get_directory_bytes
from tests.support.samples import read_scene
from tests.support.stored_files import CORRUPTIONS, list_packs

SHARED_GROUP_ID = 4000
PRIVATE_UMASK = 0o077


def run_as_user(user_id, function, *arguments):
    """Call `function` in a child process of the user `user_id`, and assert that it succeeds."""

    def run_child():
        os.setgroups([SHARED_GROUP_ID])
        os.setgid(user_id)
        os.setuid(user_id)
        os.umask(PRIVATE_UMASK)
        function(*arguments)

    process = multiprocessing.get_context("fork").Process(target=run_child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")
@pytest.mark.parametrize("mode", [0o770, 0o1777])
def test_users_with_a_strict_umask_share_a_cache(mode, monkeypatch):
    pixels = create_noise((2, 256, 512))

    def read_source(expected_decoded_count):
        tileset = geoload.open(source)
        assert fill_cache(tileset) == expected_decoded_count
        assert np.array_equal(read_scene(tileset)["image"], pixels)
        tileset.stats()

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        directory.chmod(0o755)
        source = write_raster(directory / "a.tif", pixels)
        read_source(2)  # This imports all modules, which the other users may not be permitted to read.
        cache = directory / "cache"
        cache.mkdir()
        os.chown(cache, 0, SHARED_GROUP_ID)
        cache.chmod(mode)
        monkeypatch.setenv("GEOLOAD_CACHE", str(cache))
        run_as_user(4001, read_source, 2)
        run_as_user(4002, read_source, 0)
        CORRUPTIONS["cut"](*cache.glob("packs/*/tiles/c.*"))
        run_as_user(4002, read_source, 2)
        run_as_user(4003, lambda: evict_entries(Cache(cache), 0))
        assert get_directory_bytes(cache) == 0


def test_private_cache_respects_the_umask(tmp_path, cache_directory):
    source = write_raster(tmp_path / "a.tif", create_noise((2, 512, 512)))
    original_umask = os.umask(PRIVATE_UMASK)
    try:
        geoload.open(source).stats()
    finally:
        os.umask(original_umask)
    assert list_packs(cache_directory)
    assert not any(path.stat().st_mode & PRIVATE_UMASK for path in cache_directory.rglob("*"))
