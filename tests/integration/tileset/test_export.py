"""Writing a store is resumable and atomic, and deletes no file that geoload did not write."""

import numpy as np
import pytest
import zarr

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import assert_same_bits, read_scene
from tests.support.storage import override_store_policy

FIRST_SCENE_TILE_COUNT = 6


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Return an unused path, and limit the shard size so that a store of `imagery` has several shards."""
    override_store_policy(monkeypatch, max_shard_bytes=1_200_000)
    return tmp_path / "output" / "tiles.zarr"


def interrupt_at_tile_count(min_tile_count):
    """Return a progress callback that raises `KeyboardInterrupt` once `min_tile_count` tiles are written."""

    def report_progress(stage, completed_count, total_count):
        if stage == "tiles" and completed_count >= min_tile_count:
            raise KeyboardInterrupt

    return report_progress


def test_interrupted_export_cannot_be_opened_and_is_resumed(imagery_directory, store):
    with pytest.raises(KeyboardInterrupt):
        write_store(geoload.open(imagery_directory), store, progress=interrupt_at_tile_count(FIRST_SCENE_TILE_COUNT))
    with pytest.raises(geoload.SourceError, match="unfinished store"):
        geoload.open(store)
    assert 0 < write_store(geoload.open(imagery_directory), store) < 10
    assert write_store(geoload.open(imagery_directory), store) == 0
    assert list(store.parent.iterdir()) == [store]
    for scene in (0, 1):
        assert_same_bits(
            read_scene(geoload.open(store), "zscore", scene),
            read_scene(geoload.open(imagery_directory), "zscore", scene),
        )


def test_old_store_remains_until_the_new_store_is_complete(imagery_directory, store):
    write_store(geoload.open(imagery_directory), store)
    stale_tileset = geoload.open(store)
    expected = read_scene(geoload.open(store))
    pixels = create_noise((3, 300, 520), seed=9)
    write_raster(imagery_directory / "a.tif", pixels, nodata=0, descriptions=["B02", "B03", "B8A"])
    with pytest.raises(KeyboardInterrupt):
        write_store(geoload.open(imagery_directory), store, progress=interrupt_at_tile_count(FIRST_SCENE_TILE_COUNT))
    assert_same_bits(read_scene(geoload.open(store)), expected)
    write_store(geoload.open(imagery_directory), store)
    np.testing.assert_array_equal(read_scene(geoload.open(store))["image"], pixels)
    with pytest.raises(geoload.SourceError, match="replaced by another store"):
        read_scene(stale_tileset)


def test_kill_between_the_two_renames_loses_no_store(imagery_directory, tmp_path):
    store = tmp_path / "store"
    write_store(geoload.open(imagery_directory), store)
    with pytest.raises(KeyboardInterrupt):
        write_store(geoload.open(imagery_directory), store, compression="lz4", progress=interrupt_at_tile_count(0))
    store.rename(tmp_path / "store.partial" / "replaced")
    with pytest.raises(KeyboardInterrupt):
        write_store(geoload.open(imagery_directory), store, compression="zstd", progress=interrupt_at_tile_count(0))
    assert_same_bits(read_scene(geoload.open(store)), read_scene(geoload.open(imagery_directory)))


def test_foreign_files_are_never_replaced(imagery_directory, store, tmp_path):
    tileset = geoload.open(imagery_directory)
    write_store(tileset, store)
    (store / "c.tif").write_text("user_data")
    (tmp_path / "x.partial" / "user_data").mkdir(parents=True)
    zarr.create_group(tmp_path / "other.zarr")
    expected_paths = set(tmp_path.rglob("*"))
    for target in (imagery_directory, imagery_directory / "a.tif", store, tmp_path / "x", tmp_path / "other.zarr"):
        with pytest.raises(geoload.GeoloadError, match=r"[Cc]hoose a new path"):
            write_store(tileset, target, compression="lz4")
    assert set(tmp_path.rglob("*")) == expected_paths


def test_concurrent_export_to_one_path_is_rejected(imagery_directory, store):
    def start_second_export(*progress):
        write_store(geoload.open(imagery_directory), store)

    with pytest.raises(geoload.GeoloadError, match="another `geoload tile` is writing"):
        write_store(geoload.open(imagery_directory), store, progress=start_second_export)


def test_store_is_not_replaced_by_a_lossy_copy_of_itself(imagery_directory, store):
    write_store(geoload.open(imagery_directory), store)
    with pytest.raises(geoload.GeoloadError, match="is the source"):
        write_store(geoload.open(store), store, values="float16")
    write_store(geoload.open(store), store, compression="lz4")
    assert_same_bits(read_scene(geoload.open(store)), read_scene(geoload.open(imagery_directory)))
