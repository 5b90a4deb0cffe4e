"""Packs are built on demand and once, and are invalidated when their source changes."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import zarr

import geoload
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import read_scene
from tests.support.stored_files import list_packs


def test_only_packs_that_are_read_are_built_and_only_once(tmp_path, cache_directory, small_packs, decode_calls):
    pixels = create_noise((2, 1024, 1024))
    path = write_raster(tmp_path / "a.tif", pixels, tiled=True)
    tileset = geoload.open(path)
    assert not list_packs(cache_directory)
    tileset.read("a", 0, 0, 9, 9, "raw")
    assert len(list_packs(cache_directory)) == 1
    np.testing.assert_array_equal(read_scene(tileset)["image"], pixels)
    decode_calls.clear()
    geoload.TileDataset(path, size=100, bands=["2"], normalize="percentile").to_tensor_dataset()
    assert len(list_packs(cache_directory)) == 4
    assert not decode_calls


def test_pack_is_a_read_only_zarr_array(tmp_path, cache_directory):
    pixels = create_noise((2, 256, 512))
    read_scene(geoload.open(write_raster(tmp_path / "a.tif", pixels)))
    (pack,) = list_packs(cache_directory)
    np.testing.assert_array_equal(zarr.open_array(pack / "tiles", mode="r")[:], np.stack(np.split(pixels, 2, axis=2)))
    assert not (pack / "tiles" / "c.0.0.0.0").stat().st_mode & 0o222


def test_adding_a_chip_builds_at_most_two_packs(tmp_path, cache_directory, small_packs):
    for index in range(120):
        write_raster(tmp_path / f"{index}.tif", create_noise((4, 64, 64), seed=index))
    geoload.open(tmp_path).stats()
    old_packs = list_packs(cache_directory)
    write_raster(tmp_path / "30a.tif", create_noise((4, 64, 64)))
    geoload.open(tmp_path).stats()
    assert len(old_packs) >= 5
    assert 1 <= len(list_packs(cache_directory) - old_packs) <= 2


def test_all_zero_tile_is_cached(tmp_path, decode_calls):
    path = write_raster(tmp_path / "a.tif", np.zeros((1, 256, 256), "uint16"))
    assert [read_scene(geoload.open(path))["valid"].all() for _ in range(2)] == [True, True]
    assert len(decode_calls) == 1


def test_tall_compressed_strip_is_decoded_once(tmp_path, decode_calls):
    pixels = create_noise((3, 2600, 2000), "uint8", high=4)
    tileset = geoload.open(write_raster(tmp_path / "a.tif", pixels, compress="deflate", blockysize=2600))
    assert np.array_equal(read_scene(tileset)["image"], pixels)
    assert len(decode_calls) == 1


def test_one_large_scene_does_not_enlarge_the_tiles_of_many_chips(tmp_path, cache_directory):
    for index, side in enumerate([32] * 100 + [256]):
        write_raster(tmp_path / f"{index}.tif", create_noise((1, side, side)))
    geoload.open(tmp_path).stats()
    assert sum(path.stat().st_size for path in cache_directory.glob("packs/*/tiles/c.*")) < 4_000_000


def test_modified_source_with_restored_timestamps_invalidates_the_cache(tmp_path):
    path = write_raster(tmp_path / "a.tif", create_noise((1, 9, 9)))
    old_tileset = geoload.open(path)
    status = path.stat()
    old_tileset.stats()
    expected = create_noise((1, 9, 9), seed=1)
    with rasterio.open(path, "r+") as file:
        file.write(expected)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    new_tileset = geoload.open(path)
    np.testing.assert_array_equal(read_scene(new_tileset)["image"], expected)
    assert new_tileset.version != old_tileset.version
    assert new_tileset.stats().mean != old_tileset.stats().mean


def test_new_sidecar_invalidates_the_cache(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[[1, 2]]], "uint8"))
    assert read_scene(geoload.open(path))["valid"].all()
    band = '<PAMRasterBand band="1"><NoDataValue>2</NoDataValue></PAMRasterBand>'
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert read_scene(geoload.open(path))["valid"].tolist() == [[True, False]]


def test_source_that_changes_after_opening_is_rejected(tmp_path, cache_directory):
    tileset = geoload.open(write_raster(tmp_path / "a.tif", create_noise((1, 9, 9))))
    write_raster(tmp_path / "a.tif", create_noise((1, 9, 9), seed=1))
    with pytest.raises(geoload.SourceError, match=r"a\.tif: changed after"):
        read_scene(tileset)
    assert not list_packs(cache_directory)


def test_insufficient_disk_space_is_reported_before_filling(imagery_directory, cache_directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(geoload.GeoloadError, match=r"tiles need .* GEOLOAD_CACHE"):
        geoload.TileDataset(imagery_directory)[0]
    assert geoload.open(imagery_directory).stats().count.all()
    assert not list_packs(cache_directory)


def test_unwritable_cache_error_names_the_fix(imagery_directory, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(geoload.GeoloadError, match=r"cannot be written.*GEOLOAD_CACHE"):
        geoload.open(imagery_directory, cache=tmp_path / "file").read("a", 0, 0, 1, 1)
