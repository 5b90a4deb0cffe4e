"""The matching of bands across the files of a layer."""

import numpy as np
import pytest
from affine import Affine
from rasterio.enums import ColorInterp

import geoload
from tests.support.catalogs import read_physical_image
from tests.support.imagery import create_noise, write_raster, write_yaml_config
from tests.support.samples import read_scene

PIXELS = create_noise((5, 40, 40))


def open_with_bands(directory, band_names):
    return geoload.open(write_yaml_config(directory, f"{{files: '*.tif', bands: [{', '.join(band_names)}]}}"))


@pytest.mark.parametrize(
    ("mismatched_pixels", "message"),
    [(PIXELS[:1], "has 1 band, but .* 5 bands"), (PIXELS.astype("f4"), "has dtype float32, but .* uint16")],
)
def test_error_names_the_file_that_differs_from_the_majority(tmp_path, mismatched_pixels, message):
    write_raster(tmp_path / "a.tif", mismatched_pixels)
    write_raster(tmp_path / "b.tif", PIXELS)
    write_raster(tmp_path / "c.tif", PIXELS)
    with pytest.raises(geoload.LayoutError, match=rf"^\S*a\.tif: {message}"):
        geoload.open(tmp_path)


def test_reordered_bands_are_matched_by_name(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS[:3], descriptions=["B02", "B03", "B04"], scales=[1, 2, 3])
    write_raster(tmp_path / "b.tif", PIXELS[[2, 0, 1]], descriptions=["b4", "B2", "B3"], scales=[3, 1, 2])
    tileset = geoload.open(tmp_path)
    np.testing.assert_array_equal(read_physical_image(tileset, 1), read_physical_image(tileset, 0))
    reversed_tileset = open_with_bands(tmp_path, ["B04", "B03", "B02"])
    np.testing.assert_array_equal(read_scene(reversed_tileset, scene=1)["image"], PIXELS[2::-1])


@pytest.mark.parametrize("descriptions", [["B02", "B03", "B08"], None])
def test_bands_with_different_names_are_rejected_unless_all_are_renamed(tmp_path, descriptions):
    write_raster(tmp_path / "a.tif", PIXELS[:3], descriptions=["B02", "B03", "B04"])
    write_raster(tmp_path / "b.tif", PIXELS[:3], descriptions=descriptions)
    with pytest.raises(geoload.LayoutError, match=r"b\.tif: names its bands"):
        geoload.open(tmp_path)
    assert open_with_bands(tmp_path, ["x", "y", "z"]).layers["image"].bands == ["x", "y", "z"]
    with pytest.raises(geoload.LayoutError, match="assigns some of those names to different bands"):
        open_with_bands(tmp_path, ["B01", "B02", "B03"])


def test_mixed_rgb_and_bgr_files_are_rejected(tmp_path):
    colors = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
    write_raster(tmp_path / "a.tif", PIXELS[:3], colorinterp=colors)
    write_raster(tmp_path / "b.tif", PIXELS[:3], colorinterp=colors[::-1])
    with pytest.raises(geoload.LayoutError, match="tagged blue, green, red"):
        geoload.open(tmp_path)


def test_swapped_bands_are_rejected_even_if_they_are_renamed(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS[:2], descriptions=["red", "nir"])
    write_raster(tmp_path / "b.tif", PIXELS[:2], descriptions=["nir", "red"])
    with pytest.raises(geoload.LayoutError, match="cannot apply to both orders"):
        open_with_bands(tmp_path, ["B04", "B08"])


@pytest.mark.parametrize("names", [("x_red", "x_nir"), ("B02/x", "B03/x"), ("x_b1", "x_b2")])
def test_band_files_are_distinguished_from_adjacent_scenes(tmp_path, names):
    first_path, second_path = (tmp_path / f"{name}.tif" for name in names)
    write_raster(first_path, PIXELS[:1])
    write_raster(second_path, PIXELS[:1])
    with pytest.raises(geoload.SourceError, match="another band of the scene"):
        geoload.open(tmp_path)
    write_raster(second_path, PIXELS[:1], transform=Affine(10, 0, 300_400, 0, -10, 5_000_000))
    assert len(geoload.open(tmp_path).scenes) == 2
