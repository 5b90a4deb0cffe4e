"""Sentinel values that no tag declares, such as -9999, are rejected before statistics are used."""

import numpy as np
import pytest
from affine import Affine

import geoload
from geoload.errors import AmbiguousSourceError
from geoload.inspection.check import check_source
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.storage import override_cache_policy
from tests.support.untagged_fill import get_suggested_nodata, write_nodata_config


@pytest.mark.parametrize(
    ("dtype", "sentinel"),
    [("int16", -9999), ("int16", -32768), ("float32", -9999), ("float32", -3.4e38), ("float32", 9999), ("int32", -999)],
)
def test_untagged_sentinel_is_rejected_until_nodata_is_declared(tmp_path, dtype, sentinel):
    pixels = create_noise((2, 40, 40), dtype, high=3000)
    pixels[:, 10:15, 10:15] = sentinel
    path = write_raster(tmp_path / "a.tif", pixels)
    assert get_suggested_nodata(path) == sentinel
    with pytest.raises(AmbiguousSourceError):
        geoload.TileDataset(path)
    masked_stats = geoload.open(write_nodata_config(tmp_path, sentinel)).stats()
    expected_std = np.ma.masked_equal(pixels, pixels[0, 10, 10]).std(axis=(1, 2))
    np.testing.assert_allclose(masked_stats.std, expected_std, rtol=1e-5)
    unmasked_stats = geoload.open(write_nodata_config(tmp_path, "none")).stats()
    assert unmasked_stats.count.tolist() == [1600, 1600]


def test_sentinel_is_rejected_if_nodata_declares_different_value(tmp_path):
    pixels = create_noise((1, 20, 20), "int16")
    pixels[0, 5, 5] = -9999
    write_raster(tmp_path / "a.tif", pixels)
    assert get_suggested_nodata(write_nodata_config(tmp_path, 0)) == -9999


@pytest.mark.parametrize(("dtype", "sentinel"), [("float32", -9999), ("uint16", 65535)])
def test_sentinel_in_regression_targets_is_rejected(tmp_path, dtype, sentinel):
    write_raster(tmp_path / "a.tif", create_noise((3, 32, 32)))
    heights = create_noise((1, 32, 32), dtype, high=40)
    heights[0, 8:16, 8:16] = sentinel
    write_raster(tmp_path / "heights.tif", heights)
    source = write_layers_config(tmp_path, image={"files": "a.tif"}, mask={"files": "heights.tif", "kind": "values"})
    with pytest.raises(AmbiguousSourceError, match=f"`nodata: {sentinel}`"):
        geoload.TileDataset(source)


def test_sentinel_in_resampled_layer_is_rejected(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((3, 60, 60)))
    heights = create_noise((1, 24, 24), "float32", high=500)
    heights[0, 7, 9] = -9999
    write_raster(tmp_path / "heights.tif", heights, transform=TRANSFORM @ Affine.scale(2.7))
    source = write_layers_config(tmp_path, image={"files": "a.tif"}, dem={"files": "heights.tif"})
    assert get_suggested_nodata(source, "dem") == -9999


@pytest.mark.parametrize("min_elevation", [-9999, -10_900])
def test_bathymetry_whose_range_includes_sentinel_is_accepted(tmp_path, min_elevation):
    elevations = np.linspace(min_elevation, -200, 64 * 64).round().astype("int16").reshape(1, 64, 64)
    elevations[0, 5, :20] = -9999
    path = write_raster(tmp_path / "a.tif", elevations)
    assert geoload.open(path).stats().count.tolist() == [elevations.size]
    assert check_source(path).faults == []


def test_large_source_is_rejected_after_decoding_only_sample_of_tiles(tmp_path, decode_calls, monkeypatch):
    override_cache_policy(monkeypatch, max_tile_bytes=3 * 16 * 16)
    pixels = create_noise((1, 400, 400), "int16")
    pixels[0, 8::16, 8::16] = -9999
    with pytest.raises(AmbiguousSourceError):
        write_store(geoload.open(write_raster(tmp_path / "a.tif", pixels)), tmp_path / "store")
    assert sum(len(windows) for _, _, windows in decode_calls) < 100


def test_sentinel_only_in_held_out_split_is_rejected(tmp_path):
    pixels = create_noise((1, 32, 32), "int16")
    write_raster(tmp_path / "train" / "a.tif", pixels)
    pixels[:, :8] = -9999
    write_raster(tmp_path / "val" / "b.tif", pixels, transform=TRANSFORM @ Affine.translation(100, 0))
    with pytest.raises(AmbiguousSourceError, match=r"b\.tif: .*-9999"):
        geoload.TileDataset(tmp_path, split="val")
