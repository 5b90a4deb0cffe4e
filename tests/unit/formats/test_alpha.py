"""A band that is tagged as alpha is read as a mask or as data, depending on its pixels."""

import numpy as np
import pytest
from rasterio.enums import ColorInterp

import geoload
from tests.support.imagery import create_noise, write_raster, write_yaml_config
from tests.support.samples import read_scene

RGBA = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha]


def write_rgba(path, is_opaque):
    """Write a raster whose fourth band is 0 in the top rows, and elsewhere is 255 or else noise. Return its pixels."""
    pixels = create_noise((4, 40, 40), "uint8", high=255)
    pixels[3, :10] = 0
    if is_opaque:
        pixels[3, 10:] = 255
    write_raster(path, pixels, photometric="rgb", colorinterp=RGBA)
    return pixels


def test_opaque_alpha_band_is_a_mask_unless_the_config_names_it(tmp_path):
    pixels = write_rgba(tmp_path / "a.tif", is_opaque=True)
    tileset = geoload.open(tmp_path)
    np.testing.assert_array_equal(read_scene(tileset)["image"], pixels[:3] * (pixels[3] > 0))
    assert "read as a mask" in tileset.notes[0]
    four_band_tileset = geoload.open(write_yaml_config(tmp_path, "{files: a.tif, bands: [R, G, B, N]}"))
    np.testing.assert_array_equal(read_scene(four_band_tileset)["image"], pixels)


def test_near_infrared_tagged_as_alpha_is_data_unless_the_config_omits_it(tmp_path):
    pixels = write_rgba(tmp_path / "a.tif", is_opaque=False)
    tileset = geoload.open(tmp_path)
    sample = read_scene(tileset)
    np.testing.assert_array_equal(sample["image"], pixels)
    assert sample["valid"].all()
    assert "read as data" in tileset.notes[0]
    three_band_tileset = geoload.open(write_yaml_config(tmp_path, "{files: a.tif, bands: [R, G, B]}"))
    np.testing.assert_array_equal(read_scene(three_band_tileset)["valid"], pixels[3] > 0)


def test_files_that_use_alpha_differently_are_rejected(tmp_path):
    write_rgba(tmp_path / "a.tif", is_opaque=True)
    write_rgba(tmp_path / "b.tif", is_opaque=False)
    with pytest.raises(geoload.LayoutError, match=r"b\.tif.*looks like data.*a\.tif"):
        geoload.open(tmp_path)
