"""Nodata values and mask bands decide which values of a file are valid."""

import numpy as np
import pytest
import rasterio
from rasterio._env import del_gdal_config

import geoload
from tests.support.imagery import create_noise, write_raster, write_yaml_config
from tests.support.samples import read_scene


@pytest.fixture
def disable_directory_listing(monkeypatch):
    """Apply a common GDAL setting that hides sidecars."""
    monkeypatch.setenv("GDAL_DISABLE_READDIR_ON_OPEN", "EMPTY_DIR")
    yield
    del_gdal_config("GDAL_DISABLE_READDIR_ON_OPEN")  # rasterio copies the variable into GDAL's configuration.


def test_float_nodata_is_compared_in_the_dtype_of_the_file(tmp_path):
    nodata = np.float32(-3.4e38)
    neighbor = np.nextafter(nodata, np.float32(0))
    pixels = np.array([[[nodata, neighbor, np.nan, np.inf, -np.inf, -3.402823e38, 1]]], "float32")
    sample = read_scene(geoload.open(write_raster(tmp_path / "a.tif", pixels, nodata=-3.4e38)))
    assert sample["valid"].tolist() == [[False, True, False, False, False, False, True]]
    assert sample["image"].tolist() == [[[0, neighbor, 0, 0, 0, 0, 1]]]


def test_extreme_floats_give_a_finite_image(tmp_path):
    tileset = geoload.open(write_raster(tmp_path / "a.tif", np.array([[[3e38, -3e38, -3e38, -1.7e308]]])))
    sample = read_scene(tileset, "zscore")
    assert np.isfinite(sample["image"]).all()
    assert sample["valid"].tolist() == [[True, True, True, False]]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_64_bit_nodata_is_compared_exactly(tmp_path, dtype):
    max_value = np.iinfo(dtype).max
    path = write_raster(tmp_path / "a.tif", np.array([[[max_value, max_value - 1, 3]]], dtype))
    config_path = write_yaml_config(tmp_path, f"{{files: a.tif, nodata: {max_value}}}")
    assert read_scene(geoload.open(config_path))["valid"].tolist() == [[False, True, True]]
    band_xml = f'<PAMRasterBand band="1"><NoDataValue>{max_value}</NoDataValue></PAMRasterBand>'
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band_xml}</PAMDataset>")
    assert read_scene(geoload.open(path))["valid"].tolist() == [[False, True, True]]


@pytest.mark.parametrize("is_internal", [True, False])
def test_mask_band_and_nodata_both_apply(request, tmp_path, is_internal):
    pixels = create_noise((2, 300, 300))
    pixels[:, -1] = 0
    mask = np.tri(300, dtype=bool)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal):
        path = write_raster(tmp_path / "a.tif", pixels, mask=mask, nodata=0)
    assert (tmp_path / "a.tif.msk").exists() != is_internal
    request.getfixturevalue("disable_directory_listing")
    expected_valid = mask & (pixels[0] != 0)
    np.testing.assert_array_equal(read_scene(geoload.open(tmp_path))["valid"], expected_valid)
    np.testing.assert_allclose(geoload.open(path).stats().mean, pixels[:, expected_valid].mean(axis=1))
