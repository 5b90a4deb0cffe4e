"""Layers are resampled onto the grid of their scene, as gdalwarp resamples them."""

import functools

import numpy as np
import pytest
import rasterio
from affine import Affine

import geoload
from geoload.raster import resample
from geoload.raster.warp import warp_asset
from tests.support.imagery import TRANSFORM, create_coordinate_pixels, create_noise, write_layers_config, write_raster
from tests.support.raster_profiles import UTM_ZONE_32_PROFILE
from tests.support.reference import read_masked, run_gdal, run_gdalwarp
from tests.support.samples import assert_matches_masked, assert_same_bits, read_scene
from tests.support.storage import override_cache_policy

PROFILES = {
    "coarser": {"transform": TRANSFORM @ Affine.scale(3)},
    "shifted": {"transform": TRANSFORM @ Affine.translation(20.3, -7.6)},
    "south up": {"transform": TRANSFORM @ Affine.translation(3.1, 290.2) @ Affine.scale(1.7, -1.7)},
    "rotated": {"transform": TRANSFORM @ Affine.translation(90.3, -9.1) @ Affine.rotation(25) @ Affine.scale(1.5)},
    "finer": {"transform": TRANSFORM @ Affine.translation(200.1, 200.1) @ Affine.scale(0.4)},
    "other zone": UTM_ZONE_32_PROFILE,
}
# gdalwarp derives its kernel size from the requested box, unless these options fix it.
UNIT_SCALE_OPTIONS = ("-wo", "XSCALE=1", "-wo", "YSCALE=1")
GDALWARP_OPTIONS = {
    "rotated": UNIT_SCALE_OPTIONS,
    "finer": ("-wo", "XSCALE=0.4", "-wo", "YSCALE=0.4"),
    "other zone": UNIT_SCALE_OPTIONS,
}


def write_scene_with_extra_layer(directory, pixels, profile, **layer):
    """Write a scene of 300 x 290 px, and `pixels` as its layer `extra`. Return the path of the config."""
    write_raster(directory / "a.tif", create_noise((1, 300, 290)))
    write_raster(directory / "extra.tif", pixels, **profile)
    return write_layers_config(directory, image={"files": "a.tif"}, extra={"files": "extra.tif", **layer})


def create_noise_with_zeros(dtype="float32"):
    pixels = create_noise((1, 190, 180), dtype)
    pixels[:, 40:60, 30:90] = 0
    pixels[:, 100, ::7] = 0
    return pixels


@pytest.mark.parametrize(("resampling", "gdal_resampling"), [("bilinear", "bilinear"), ("nearest", "near")])
@pytest.mark.parametrize("profile_name", PROFILES)
def test_layer_matches_gdalwarp(tmp_path, profile_name, resampling, gdal_resampling):
    profile = PROFILES[profile_name] | {"nodata": 0}
    config_path = write_scene_with_extra_layer(tmp_path, create_noise_with_zeros(), profile, resampling=resampling)
    tileset = geoload.open(config_path)
    options = GDALWARP_OPTIONS.get(profile_name, ())
    expected = run_gdalwarp(tmp_path / "extra.tif", tileset.scenes[0].grid, gdal_resampling, *options)
    assert 2000 < expected.count() < expected.size
    assert_matches_masked(read_scene(tileset)["extra"], expected, 0.05)


@pytest.mark.parametrize(
    ("resampling", "profile_name"), [("cubic", "coarser"), ("lanczos", "coarser"), ("average", "finer")]
)
def test_wider_kernels_match_gdalwarp(tmp_path, resampling, profile_name):
    pixels = create_noise((2, 190, 180), "float32")
    tileset = geoload.open(
        write_scene_with_extra_layer(tmp_path, pixels, PROFILES[profile_name], resampling=resampling)
    )
    grid = tileset.scenes[0].grid
    expected = run_gdalwarp(tmp_path / "extra.tif", grid, resampling, *UNIT_SCALE_OPTIONS, "-srcnodata", -1)
    interior = np.s_[:, 205:270, 205:268]
    assert_matches_masked(read_scene(tileset)["extra"][interior], expected[interior], 0.05)


@pytest.mark.parametrize("profile_name", PROFILES)
def test_result_does_not_depend_on_the_tile_size(tmp_path, monkeypatch, profile_name):
    pixels = np.concatenate([create_noise_with_zeros("uint16"), create_noise((1, 190, 180))])
    config_path = write_scene_with_extra_layer(tmp_path, pixels, PROFILES[profile_name] | {"nodata": 0})
    expected = read_scene(geoload.open(config_path))
    tile_bytes = 64 * 64 * 4
    override_cache_policy(monkeypatch, max_tile_bytes=tile_bytes, max_read_bytes=2 * tile_bytes)
    tileset = geoload.open(config_path)
    assert tileset.get_backend("extra").tiling.size == (64, 64)
    assert_same_bits(read_scene(tileset), expected)


def test_downsampling_is_correct_when_the_source_is_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(resample, "warp_asset", functools.partial(warp_asset, max_source_value_count=100 * 100))
    pixels = create_noise((1, 400, 400), "float32")
    write_raster(tmp_path / "a.tif", pixels)
    config_path = write_layers_config(tmp_path, image={"files": "a.tif", "resampling": "average"}, resolution=80)
    expected = pixels.reshape(1, 50, 8, 50, 8).mean(axis=(2, 4))
    assert_matches_masked(read_scene(geoload.open(config_path))["image"], expected, 0.01)


@pytest.mark.parametrize("profile_name", ["coarser", "other zone"])
def test_nodata_of_one_band_is_not_interpolated(tmp_path, profile_name):
    pixels = np.full((2, 190, 180), 500, "int16")
    pixels[0, 40:60, 30:90] = -9999
    tileset = geoload.open(write_scene_with_extra_layer(tmp_path, pixels, PROFILES[profile_name] | {"nodata": -9999}))
    stats = tileset.stats("extra")
    assert stats.min.tolist() == stats.max.tolist() == [500, 500]
    assert stats.count[0] < stats.count[1]


@pytest.mark.parametrize(
    ("rearrange_pixels", "profile"),
    [
        (np.copy, {"transform": TRANSFORM @ Affine.translation(0.004, -1e-7) @ Affine.scale(1 + 1e-7)}),
        (lambda pixels: pixels[:, ::-1], {"transform": TRANSFORM @ Affine.translation(0, 300) @ Affine.scale(1, -1)}),
        (lambda pixels: pixels.swapaxes(1, 2), {"transform": TRANSFORM @ Affine(0, 1, 0, 1, 0, 0)}),
        (
            lambda pixels: np.pad(pixels, ((0, 0), (7, 3), (5, 9))),
            {"transform": TRANSFORM @ Affine.translation(-5, -7)},
        ),
        (np.copy, {"crs": "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500000 +ellps=WGS84"}),
    ],
    ids=["rounding error", "flipped", "transposed", "larger", "equivalent CRS"],
)
def test_aligned_pixels_are_not_interpolated(tmp_path, rearrange_pixels, profile):
    pixels = create_coordinate_pixels(2, 300, 290)
    config_path = write_scene_with_extra_layer(tmp_path, rearrange_pixels(pixels), profile, resampling="lanczos")
    np.testing.assert_array_equal(read_scene(geoload.open(config_path))["extra"], pixels)


@pytest.mark.parametrize("profile_name", ["coarser", "rotated", "finer"])
def test_classes_are_not_interpolated(tmp_path, profile_name):
    labels = (create_noise((1, 190, 180), "uint8", high=3) - 1) * 10
    config_path = write_scene_with_extra_layer(tmp_path, labels, PROFILES[profile_name], kind="classes")
    mask = read_scene(geoload.open(config_path))["extra"]
    assert set(np.unique(mask)) - {-100} == {0, 10}


@pytest.mark.parametrize(
    ("keys", "gdalwarp_options"),
    [
        ({"crs": "EPSG:32632"}, ("-t_srs", "EPSG:32632")),
        ({"crs": 4326}, ("-t_srs", "EPSG:4326")),
        ({"resolution": 7}, ("-tr", 7, 7)),
        ({"crs": "EPSG:3857", "resolution": [9, 12]}, ("-t_srs", "EPSG:3857", "-tr", 9, 12)),
    ],
)
def test_crs_and_resolution_give_the_grid_of_gdalwarp(tmp_path, keys, gdalwarp_options):
    path = write_raster(tmp_path / "a.tif", create_noise_with_zeros(), nodata=0)
    run_gdal("gdalwarp", "-et", 0, *gdalwarp_options, path, tmp_path / "expected.tif")
    tileset = geoload.open(write_layers_config(tmp_path, image={"files": "a.tif", "resampling": "nearest"}, **keys))
    grid = tileset.scenes[0].grid
    with rasterio.open(tmp_path / "expected.tif") as expected:
        assert (expected.crs, expected.shape) == (grid.crs, (grid.height, grid.width))
        np.testing.assert_allclose(grid.transform[:6], expected.transform[:6], rtol=1e-9)
        assert_matches_masked(read_scene(tileset)["image"], expected.read(masked=True))


def test_shared_files_are_joined_to_scenes_by_footprint(tmp_path, open_with_backend):
    heights = create_coordinate_pixels(1, 100, 200)
    for name, left in (("west", 0), ("east", 100)):
        transform = TRANSFORM @ Affine.translation(left, 0)
        write_raster(tmp_path / "dem" / f"{name}.tif", heights[..., left : left + 100], transform=transform)
    for name, left in (("a", 10), ("b", 80), ("c", 500)):
        transform = TRANSFORM @ Affine.translation(left, 30)
        write_raster(tmp_path / f"{name}.tif", create_noise((2, 40, 40)), transform=transform)
    with pytest.warns(geoload.GeoloadWarning, match="'dem' does not overlap these scenes.*: c"):
        tileset = open_with_backend(write_layers_config(tmp_path, image={"files": "*.tif"}, dem={"files": "dem"}))
    actual = [read_scene(tileset, scene=scene_index)["dem"] for scene_index in range(3)]
    expected = [heights[:, 30:70, 10:50], heights[:, 30:70, 80:120], np.zeros((1, 40, 40))]
    np.testing.assert_array_equal(actual, expected)


def test_global_file_is_joined_to_a_utm_scene(tmp_path):
    profile = {"crs": "EPSG:4326", "transform": Affine(0.25, 0, -180, 0, -0.25, 90)}
    tileset = geoload.open(write_scene_with_extra_layer(tmp_path, create_noise((1, 720, 1440), "float32"), profile))
    expected = run_gdalwarp(tmp_path / "extra.tif", tileset.scenes[0].grid)
    assert_matches_masked(read_scene(tileset)["extra"], expected, 0.05)


def test_files_that_do_not_overlap_the_scene_are_rejected(tmp_path):
    adjacent_profile = {"transform": TRANSFORM @ Affine.translation(290, 0)}
    with pytest.raises(geoload.SourceError, match="no file overlaps a"):
        geoload.open(write_scene_with_extra_layer(tmp_path, create_noise_with_zeros(), adjacent_profile))
    write_raster(tmp_path / "m" / "a.tif", create_noise_with_zeros(), **adjacent_profile)
    with pytest.raises(geoload.SourceError, match=r"m/a\.tif: does not overlap"):
        geoload.open(write_layers_config(tmp_path, image={"files": "a.tif"}, mask={"files": "m/{scene}.tif"}))


def test_labels_without_georeferencing_must_have_the_shape_of_the_image(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((2, 30, 40)))
    config_path = write_layers_config(tmp_path, image={"files": "a.tif"}, mask={"files": "m/{scene}.tif"})
    labels_path = tmp_path / "m" / "a.tif"
    write_raster(labels_path, create_noise((1, 30, 40), "uint8", high=5), crs=None, transform=None)
    np.testing.assert_array_equal(read_scene(geoload.open(config_path))["mask"], read_masked(labels_path)[0])
    write_raster(labels_path, create_noise((1, 40, 30), "uint8", high=5), crs=None, transform=None)
    with pytest.raises(geoload.SourceError, match="is 40 x 30 px and scene 'a' is 30 x 40"):
        geoload.open(config_path)


def test_layer_with_longitudes_from_0_to_360_wraps_at_the_prime_meridian(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 2, 8)), crs="EPSG:4326", transform=Affine(1, 0, -4, 0, -1, 50))
    world = create_coordinate_pixels(1, 180, 360)
    write_raster(tmp_path / "era.tif", world, crs="EPSG:4326", transform=Affine(1, 0, 0, 0, -1, 90))
    tileset = geoload.open(write_layers_config(tmp_path, image={"files": "a.tif"}, era={"files": "era.tif"}))
    assert (read_scene(tileset)["era"][0, 0] - 40_000).tolist() == [356, 357, 358, 359, 0, 1, 2, 3]
