"""The optimizations for hundreds of thousands of chips, with thresholds lowered so that 100 chips trigger them."""

import mmap
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import rasterio
from affine import Affine
from torch.utils.data import DataLoader, get_worker_info

import geoload
from geoload.backends.files import subprocess_build
from geoload.catalog import builder
from geoload.formats import header_reader
from geoload.tileset.export.store_writer import write_store
from geoload.training import mapped_pickle
from tests.support.backends import override_backend_policy
from tests.support.imagery import create_noise, write_raster
from tests.support.reference import read_masked
from tests.support.samples import assert_same_bits, read_scene
from tests.support.storage import override_cache_policy, override_store_policy
from tests.support.stored_files import flip_bit, modify_in_place

CHIP_COUNT = 100


def write_chip(directory, name, seed, **profile):
    """Write a chip whose pixels and origin depend on `seed`."""
    default_profile = {"nodata": 1, "transform": Affine(10, 0, 300_000.5 + 1000 * seed, 0, -10, 5e6 - seed)}
    pixels = create_noise((2, 16, 16), seed=seed, high=9)
    return write_raster(directory / f"{name}.tif", pixels, **(default_profile | profile))


@pytest.fixture
def chip_directory(tmp_path):
    for index in range(CHIP_COUNT):
        write_chip(tmp_path / "chips", index, seed=index)
    return tmp_path / "chips"


@pytest.fixture
def local_decodes(decode_calls, monkeypatch):
    """Enable decoding in a subprocess, and return the list of the decode calls that this process still makes."""
    override_backend_policy(monkeypatch, min_small_file_count=CHIP_COUNT, min_subprocess_frame_count=50)
    override_cache_policy(monkeypatch, mean_scenes_per_pack=10)
    monkeypatch.setattr(subprocess_build, "count_usable_cores", lambda: 2)
    return decode_calls


def assert_matches_rasterio(tileset, directory):
    for scene_index, scene in enumerate(tileset.scenes):
        with rasterio.open(directory / f"{scene.id}.tif") as raster:
            assert scene.grid.transform == raster.transform
            assert scene.grid.crs == raster.crs
            expected = raster.read(masked=True).filled(0)
        np.testing.assert_array_equal(read_scene(tileset, scene=scene_index)["image"], expected)


def test_reused_headers_equal_those_from_gdal(chip_directory, monkeypatch):
    write_chip(chip_directory, "zone", seed=1, crs="EPSG:32634")
    write_chip(chip_directory, "nodata", seed=2, nodata=2)
    write_chip(chip_directory, "big-endian", seed=3, endianness="big")
    write_chip(chip_directory, "coarse", seed=4, transform=Affine(20, 0, 5, 0, -20, 7))
    write_chip(chip_directory, "rotated", seed=5, transform=Affine(9, 1, 5, 1, -9, 7))
    for seed in (6, 7):
        with rasterio.open(write_chip(chip_directory, f"point{seed}", seed), "r+") as raster:
            raster.update_tags(AREA_OR_POINT="Point")
    sidecar = "<PAMDataset><GeoTransform>1, 2, 0, 3, 0, -2</GeoTransform></PAMDataset>"
    (chip_directory / "50.tif.aux.xml").write_text(sidecar)
    opened_files = []
    call_with_raster = header_reader.call_with_raster

    def record_open(file, function):
        opened_files.append(file)
        return call_with_raster(file, function)

    monkeypatch.setattr(header_reader, "call_with_raster", record_open)
    assert_matches_rasterio(geoload.open(chip_directory), chip_directory)
    assert len(opened_files) <= 9


def test_slow_headers_are_read_concurrently_and_cached_despite_interrupt(chip_directory, monkeypatch):
    thread_ids = []
    read_header = header_reader.read_header

    def read_header_slowly(file):
        time.sleep(0.01)
        thread_ids.append(threading.get_ident())
        return read_header(file)

    def interrupt_progress(stage, completed_count, total_count):
        if completed_count == 80:
            raise KeyboardInterrupt

    monkeypatch.setattr(header_reader, "read_header", read_header_slowly)
    with pytest.raises(KeyboardInterrupt):
        geoload.open(chip_directory, progress=interrupt_progress)
    assert len(set(thread_ids)) > 2
    assert len(geoload.open(chip_directory).scenes) == CHIP_COUNT
    assert len(thread_ids) == CHIP_COUNT


@pytest.mark.parametrize(("new_name", "keeps_first_shard"), [("0a", False), ("z", True)])
def test_store_update_decodes_only_changed_chips(chip_directory, tmp_path, monkeypatch, new_name, keeps_first_shard):
    override_store_policy(monkeypatch, max_shard_bytes=10 << 10)
    store_path = tmp_path / "store"
    first_shard_path = store_path / "image/c.0.0.0.0"
    write_store(geoload.open(chip_directory), store_path)
    original_inode = first_shard_path.stat().st_ino

    write_chip(chip_directory, new_name, seed=200)
    write_chip(chip_directory, 55, seed=201)
    assert write_store(geoload.open(chip_directory), store_path) == 2
    assert (first_shard_path.stat().st_ino == original_inode) == keeps_first_shard
    assert_matches_rasterio(geoload.open(store_path), chip_directory)
    assert_same_bits(vars(geoload.open(store_path).stats()), vars(geoload.open(chip_directory).stats()))

    (chip_directory / "3.tif").unlink()
    modify_in_place(store_path / "image/c.4.0.0.0", flip_bit)
    assert write_store(geoload.open(chip_directory), store_path, compression="lz4") > 0
    assert_matches_rasterio(geoload.open(store_path), chip_directory)


def write_failing_executable(path, marker_path):
    path.parent.mkdir()
    path.write_text(f"#!/bin/sh\ntouch {marker_path}\nexit 1\n")
    path.chmod(0o700)


@pytest.mark.parametrize("executable", [None, "missing/python", "broken/python", "embedding/app"])
def test_subprocess_decodes_chips_if_python_starts(chip_directory, tmp_path, monkeypatch, local_decodes, executable):
    marker_path = tmp_path / "started"
    if executable is not None:
        monkeypatch.setattr(sys, "executable", str(tmp_path / executable))
        if executable != "missing/python":
            write_failing_executable(tmp_path / executable, marker_path)
    tileset = geoload.open(chip_directory)
    original_children = psutil.Process().children()
    progress_counts = []
    tileset.get_backend().get_stats(lambda stage, completed_count, total_count: progress_counts.append(completed_count))
    assert bool(local_decodes) == (executable is not None)
    assert marker_path.exists() == (executable == "broken/python")
    assert len(progress_counts) > 3
    assert progress_counts == sorted(progress_counts)
    assert progress_counts[-1] == CHIP_COUNT
    assert psutil.Process().children() == original_children
    assert_matches_rasterio(tileset, chip_directory)


@pytest.mark.usefixtures("local_decodes")
def test_subprocess_error_is_raised_in_parent_and_not_printed(chip_directory, capfd):
    tileset = geoload.open(chip_directory)
    write_chip(chip_directory, 55, seed=201)
    with pytest.raises(geoload.SourceError, match=r"55\.tif: changed after the source was opened"):
        tileset.stats()
    assert not capfd.readouterr().err


def test_only_parent_warns_about_cache_limit(chip_directory, local_decodes, monkeypatch, capfd):
    monkeypatch.setenv("GEOLOAD_CACHE_LIMIT", "10kB")
    with pytest.warns(geoload.GeoloadWarning, match="need more than GEOLOAD_CACHE_LIMIT"):
        geoload.open(chip_directory).stats()
    assert not local_decodes
    assert not capfd.readouterr().err


@pytest.mark.usefixtures("local_decodes")
def test_chips_are_decoded_after_working_directory_is_deleted(chip_directory, tmp_path, monkeypatch):
    tileset = geoload.open(chip_directory)
    working_directory = tmp_path / "deleted"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    working_directory.rmdir()
    monkeypatch.setattr(sys, "path", ["", *sys.path])  # `python -c` and notebooks have this entry.
    tileset.stats()
    assert not subprocess_build._subprocess_lock.locked()


def is_memory_mapped(array):
    base = array
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base, memoryview) and isinstance(base.obj, mmap.mmap)


def describe_worker_index(samples):
    """Return the first image, the id of scene 7, and whether the worker's per-scene arrays are memory-mapped."""
    tileset = get_worker_info().dataset.tileset
    frames = tileset.get_backend().files.layer_frames.frames
    arrays = [tileset.scenes.transforms, tileset.scenes.ids.buffer, frames.buffer]
    return samples[0]["image"], tileset.scenes[7].id, all(map(is_memory_mapped, arrays))


def test_spawned_workers_map_scene_index(chip_directory, monkeypatch):
    monkeypatch.setattr(builder, "MIN_COLUMNAR_ITEM_COUNT", 10)
    monkeypatch.setattr(mapped_pickle, "MIN_COLUMNAR_ITEM_COUNT", 10)
    dataset = geoload.TileDataset(chip_directory, normalize="raw")
    loader = DataLoader(
        dataset, sampler=[7], num_workers=1, multiprocessing_context="spawn", collate_fn=describe_worker_index
    )
    ((image, scene_id, is_mapped),) = loader
    assert scene_id == "7"
    assert is_mapped
    np.testing.assert_array_equal(image, read_masked(chip_directory / "7.tif").filled(0))
