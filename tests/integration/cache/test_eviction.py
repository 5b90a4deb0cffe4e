"""Eviction and `geoload gc` delete the least recently used entries, and never one that is in use."""

import multiprocessing
import pickle
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest

import geoload
from geoload.backends.files import file_packs
from geoload.cache.directory import Cache
from geoload.cache.eviction import evict_entries
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_raster
from tests.support.maintenance import fill_cache, get_directory_bytes, run_json_command
from tests.support.samples import read_scene
from tests.support.stored_files import list_packs

FORK_CONTEXT = multiprocessing.get_context("fork")


@pytest.fixture
def scenes(tmp_path):
    """Return the paths of four scenes of 1 MB each."""
    return [write_raster(tmp_path / f"{index}.tif", create_noise((2, 512, 512), seed=index)) for index in range(4)]


def test_filling_evicts_the_least_recently_used_pack(scenes, cache_directory, monkeypatch):
    monkeypatch.setenv("GEOLOAD_CACHE_LIMIT", "3.6MB")
    for index in (0, 1, 2, 0, 3):
        read_scene(geoload.open(scenes[index]))
        assert get_directory_bytes(cache_directory) <= 3_600_000
    assert [fill_cache(geoload.open(scenes[index])) for index in (0, 2, 3, 1)] == [0, 0, 0, 4]


def test_default_limit_is_half_of_the_available_space(scenes, cache_directory, monkeypatch):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(free=5_000_000 - get_directory_bytes(cache_directory))
    )
    for scene in scenes:
        read_scene(geoload.open(scene))
    assert len(list_packs(cache_directory)) == 2
    tileset = geoload.open(scenes)  # It exceeds the default limit, and fits only after the other packs are evicted.
    assert fill_cache(tileset) == 16
    assert get_directory_bytes(cache_directory) < 5_000_000


def test_small_limit_deletes_neither_packs_in_use_nor_foreign_files(cache_directory, monkeypatch, small_packs):
    pixels = create_noise((2, 1024, 1024))
    source = write_raster(cache_directory / "packs/user_data/a.tif", pixels)
    monkeypatch.setenv("GEOLOAD_CACHE_LIMIT", "1kB")
    tileset = geoload.open(source)
    with pytest.warns(geoload.GeoloadWarning, match="more than GEOLOAD_CACHE_LIMIT"):
        assert np.array_equal(read_scene(tileset)["image"], pixels)
    assert run_json_command("gc").report["in_use"] > pixels.nbytes
    assert fill_cache(tileset) == 0

    pack = min(list_packs(cache_directory))
    write_store(tileset, cache_directory / "store")
    linked_pack = cache_directory / "packs" / ("0" * 32)
    linked_pack.mkdir()
    (linked_pack / "tiles").symlink_to(cache_directory / "store/image")
    for path in (
        pack / "tiles/notes.txt",
        cache_directory / f"results/{'a' * 32}.json",
        cache_directory / "headers/x.geoload",
    ):
        path.parent.mkdir(exist_ok=True)
        path.write_text("user data")
    del tileset
    assert run_json_command("gc", "--limit", "0").report["kept"] == 0
    remaining_paths = [path for path in cache_directory.glob("[dhpr]*/**/*") if not path.is_relative_to(linked_pack)]
    remaining_names = {path.name for path in remaining_paths if path.is_file()}
    assert remaining_names == {"a.tif", "notes.txt", f"{'a' * 32}.json", "x.geoload"}
    assert np.array_equal(read_scene(geoload.open(cache_directory / "store"))["image"], pixels)
    monkeypatch.delenv("GEOLOAD_CACHE_LIMIT")
    assert np.array_equal(read_scene(geoload.open(source))["image"], pixels)


@pytest.mark.parametrize("origin", ["opened", "inherited", "unpickled"])
def test_gc_retains_the_packs_of_another_process_until_it_is_killed(scenes, cache_directory, origin):
    read_scene(geoload.open(scenes[1]))
    tileset = geoload.open(scenes[0])
    read_scene(tileset)
    pickled_tileset = pickle.dumps(tileset)
    is_ready = FORK_CONTEXT.Event()
    if origin != "inherited":
        tileset = None

    def hold_tileset_without_reading():
        child_tileset = tileset
        if origin == "opened":
            child_tileset = geoload.open(scenes[0])
        elif origin == "unpickled":
            child_tileset = pickle.loads(pickled_tileset)
        assert child_tileset is not None
        is_ready.set()
        time.sleep(60)

    process = FORK_CONTEXT.Process(target=hold_tileset_without_reading)
    process.start()
    assert is_ready.wait(60)
    tileset = None
    assert run_json_command("gc", "--limit", "0", "--dry-run").report["freed"] > 1e6
    assert len(list_packs(cache_directory)) == 2
    assert evict_entries(Cache(cache_directory), 0).in_use > 1e6
    assert fill_cache(geoload.open(scenes[0])) == 0
    assert len(list_packs(cache_directory)) == 1
    process.kill()
    process.join()
    assert evict_entries(Cache(cache_directory), 0).kept == 0
    assert not list_packs(cache_directory)


def test_cache_deleted_during_a_build_is_rebuilt_and_its_new_packs_are_retained(scenes, cache_directory, monkeypatch):
    tileset = geoload.open(scenes[0])
    decode_tiles = file_packs.decode_tiles
    calls = []

    def delete_cache_on_first_decode(*arguments):
        if not calls:
            shutil.rmtree(cache_directory)
        calls.append(arguments)
        return decode_tiles(*arguments)

    monkeypatch.setattr(file_packs, "decode_tiles", delete_cache_on_first_decode)
    assert np.array_equal(read_scene(tileset)["image"], create_noise((2, 512, 512)))
    assert len(calls) == 2
    assert evict_entries(Cache(cache_directory), 0).in_use > 1e6
    next(cache_directory.glob("datasets/*")).write_bytes(b"")
    assert not evict_entries(Cache(cache_directory), 0).freed


def test_gc_below_the_limit_removes_only_partial_packs(scenes, cache_directory):
    read_scene(geoload.open(scenes[0]))
    (pack,) = list_packs(cache_directory)
    shutil.copytree(pack, cache_directory / "packs" / f"{'f' * 32}.partial")
    assert run_json_command("gc").report["freed"] > 1e6
    assert list_packs(cache_directory) == {pack}
