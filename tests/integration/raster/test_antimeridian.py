"""Rasters and vectors are aligned across the antimeridian, whichever range of longitudes they use."""

import json

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import transform

import geoload
from geoload.model.grid import Grid
from tests.support.imagery import create_coordinate_pixels, create_noise, write_layers_config, write_raster
from tests.support.reference import run_gdal, run_gdal_rasterize, run_gdalwarp
from tests.support.samples import assert_matches_masked, read_scene

PACIFIC_CRS = "+proj=longlat +datum=WGS84 +lon_wrap=180"
# This scene is 100 x 100 px, and 180 degrees runs through it near column 48.
CROSSING = {"crs": "EPSG:32660", "transform": Affine(100, 0, 825_000, 0, -100, 1_010_000)}
GEOGRAPHIC_CROSSING = {"crs": "EPSG:4326", "transform": Affine(0.001, 0, 179.95, 0, -0.001, 9.13)}
NEGATIVE_CROSSING = {"crs": "EPSG:4326", "transform": Affine(0.001, 0, -180.05, 0, -0.001, 9.13)}
parametrize_crossing_grids = pytest.mark.parametrize("profile", [CROSSING, GEOGRAPHIC_CROSSING, NEGATIVE_CROSSING])


def create_profile(left, top, pixel_size=1, crs="EPSG:4326"):
    return {"crs": crs, "transform": Affine(pixel_size, 0, left, 0, -pixel_size, top)}


def get_positive_profile(profile):
    """Return `profile`, or the equivalent one with positive longitudes."""
    return GEOGRAPHIC_CROSSING if profile is NEGATIVE_CROSSING else profile


def open_layers(directory, **keys):
    return geoload.open(write_layers_config(directory, **keys))


def write_geometries(path, geometries, crs="EPSG:4326"):
    features = [{"type": "Feature", "properties": {}, "geometry": geometry} for geometry in geometries]
    crs_member = {"type": "name", "properties": {"name": crs}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs_member, "features": features}))
    return path


def write_rectangles(path, *all_bounds, crs="EPSG:4326"):
    polygons = []
    for left, bottom, right, top in all_bounds:
        ring = [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]
        polygons.append({"type": "Polygon", "coordinates": [ring]})
    return write_geometries(path, polygons, crs)


def read_mask(directory, files="a.geojson"):
    return read_scene(open_layers(directory, image={"files": "a.tif"}, mask={"files": files, "burn": 1}))["mask"]


def test_reprojected_scene_on_180_degrees_has_the_grid_and_pixels_of_gdalwarp(tmp_path, open_with_backend):
    path = write_raster(tmp_path / "a.tif", create_noise((1, 100, 100)), **CROSSING)
    run_gdal("gdalwarp", "-et", 0, "-t_srs", PACIFIC_CRS, path, tmp_path / "expected.tif")
    tileset = open_with_backend(
        write_layers_config(tmp_path, image={"files": "a.tif", "resampling": "nearest"}, crs="EPSG:4326")
    )
    with rasterio.open(tmp_path / "expected.tif") as expected:
        np.testing.assert_allclose(tileset.scenes[0].grid.transform[:6], expected.transform[:6], rtol=1e-9)
        np.testing.assert_array_equal(read_scene(tileset)["image"], expected.read())


def test_mosaic_is_joined_across_180_degrees(tmp_path):
    (x,), (y,) = transform("EPSG:4326", "EPSG:32601", [-179.9], [9.1])
    east = {"crs": "EPSG:32601", "transform": Affine(100, 0, x, 0, -100, y)}
    write_raster(tmp_path / "a.tif", np.full((1, 100, 100), 1, "uint8"), **CROSSING)
    write_raster(tmp_path / "b.tif", np.full((1, 100, 100), 2, "uint8"), **east)
    tileset = open_layers(tmp_path, image={"files": "*.tif"}, crs="EPSG:4326", mosaic=True)
    assert tileset.scenes[0].grid.width < 300
    np.testing.assert_allclose(np.bincount(read_scene(tileset)["image"].ravel().astype(int))[1:], 10_000, rtol=0.02)


def test_crs_that_splits_a_scene_is_rejected(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 100, 100)), **CROSSING)
    with pytest.raises(geoload.ConfigError, match=r"across the meridian.*EPSG:4326"):
        open_layers(tmp_path, image={"files": "a.tif"}, crs="EPSG:3857")


@pytest.mark.parametrize("files", ["a.geojson", "{scene}.geojson"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4269"])
def test_polygons_are_rasterized_on_longitudes_from_0_to_360(tmp_path, files, crs):
    write_raster(tmp_path / "a.tif", create_noise((1, 40, 360)), **create_profile(0, 40, crs=crs))
    write_rectangles(tmp_path / "a.geojson", (-100, 10, -80, 20), (-5, 30, 5, 35), (-180, 0, 180, 2))
    expected = np.zeros((40, 360))
    expected[20:30, 260:280] = 1
    expected[5:10, np.r_[:5, 355:360]] = 1
    expected[38:] = 1
    np.testing.assert_array_equal(read_mask(tmp_path, files), expected)


@parametrize_crossing_grids
def test_polygon_split_at_180_degrees_is_rasterized_completely(tmp_path, profile):
    write_raster(tmp_path / "a.tif", create_noise((1, 100, 100)), **profile)
    write_rectangles(tmp_path / "a.geojson", (179.97, 9.05, 180, 9.1), (-180, 9.05, -179.98, 9.1), (0, 9, 3, 9.2))
    unsplit = write_rectangles(tmp_path / "unsplit.geojson", (179.97, 9.05, 180, 9.1), (180, 9.05, 180.02, 9.1))
    grid = Grid(height=100, width=100, **get_positive_profile(profile))
    expected = run_gdal_rasterize(unsplit, grid, "-burn", 1) == 1
    assert expected[:, :45].any()
    assert expected[:, 55:].any()
    np.testing.assert_array_equal(read_mask(tmp_path), expected)


@pytest.mark.parametrize(("left", "width", "columns"), [(170, 20, np.r_[8:12]), (-180, 360, np.r_[0:2, 358:360])])
def test_projected_polygon_on_180_degrees_is_rasterized_on_a_geographic_grid(tmp_path, left, width, columns):
    write_raster(tmp_path / "a.tif", create_noise((1, 10, width)), **create_profile(left, 10))
    xs, ys = transform("EPSG:4326", "EPSG:32660", [178, 182], [2, 6])
    write_rectangles(tmp_path / "a.geojson", (xs[0], ys[0], xs[1], ys[1]), crs="EPSG:32660")
    expected = np.zeros((10, width))
    expected[4:8, columns] = 1
    np.testing.assert_array_equal(read_mask(tmp_path), expected)


def test_projected_polygon_as_wide_as_the_world_does_not_wrap(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 10, 360)), **create_profile(0, 10))
    xs, ys = transform("EPSG:4326", "EPSG:3857", [-170, 170], [2, 6])
    write_rectangles(tmp_path / "a.geojson", (xs[0], ys[0], xs[1], ys[1]), crs="EPSG:3857")
    expected = np.zeros((10, 360))
    expected[4:8, np.r_[:170, 190:360]] = 1
    np.testing.assert_array_equal(read_mask(tmp_path), expected)


@pytest.mark.parametrize("files", ["world/a.tif", "world/{scene}.tif"])
@pytest.mark.parametrize(("left", "world_left"), [(266, -180), (176, -180), (-94, 0), (-4, 0)])
def test_layer_with_other_longitudes_keeps_its_pixels(tmp_path, files, left, world_left):
    write_raster(tmp_path / "a.tif", create_noise((1, 2, 8)), **create_profile(left, 50))
    world = create_coordinate_pixels(1, 180, 360)
    write_raster(tmp_path / "world/a.tif", world, **create_profile(world_left, 90))
    tileset = open_layers(tmp_path, image={"files": "a.tif"}, world={"files": files})
    columns = (np.arange(8) + left - world_left) % 360
    np.testing.assert_array_equal(read_scene(tileset)["world"], world[:, 40:42, columns])


@pytest.mark.parametrize("files", ["world/a.tif", "world/{scene}.tif"])
@pytest.mark.parametrize(
    ("profile", "world_left", "world_width"),
    [
        (CROSSING | {"transform": Affine(5000, 0, 600_000, 0, -5000, 1_010_000)}, -180, 360),
        ({"crs": "EPSG:32616", "transform": Affine(5000, 0, 300_000, 0, -5000, 4_000_000)}, 0, 360),
        ({"crs": "EPSG:3413", "transform": Affine(30_000, 0, -1_500_100, 0, -30_000, 1_500_200)}, 0, 361),
    ],
    ids=["on 180 degrees", "western hemisphere", "polar"],
)
def test_global_layer_is_warped_onto_a_projected_scene(tmp_path, files, profile, world_left, world_width):
    write_raster(tmp_path / "a.tif", create_noise((1, 100, 100)), **profile)
    world = create_coordinate_pixels(1, 180, 360)
    world_columns = np.arange(world_width) % 360
    write_raster(tmp_path / "world/a.tif", world[..., world_columns], **create_profile(world_left, 90))
    tileset = open_layers(tmp_path, image={"files": "a.tif"}, world={"files": files, "resampling": "nearest"})
    rows, columns = np.indices((100, 100)).reshape(2, -1) + 0.5
    longitudes, latitudes = np.array(transform(profile["crs"], "EPSG:4326", *(profile["transform"] @ (columns, rows))))
    expected = world[0, (90 - latitudes).astype(int), ((longitudes - world_left) % 360).astype(int)]
    np.testing.assert_array_equal(read_scene(tileset)["world"].ravel(), expected)


@parametrize_crossing_grids
def test_tiles_on_both_sides_of_180_degrees_join_by_footprint(tmp_path, profile):
    write_raster(tmp_path / "a.tif", create_noise((1, 100, 100)), **profile)
    heights = create_noise((1, 64, 128), "float32")
    write_raster(tmp_path / "dem/west.tif", heights[..., :64], **create_profile(179, 10, 1 / 64))
    write_raster(tmp_path / "dem/east.tif", heights[..., 64:], **create_profile(-180, 10, 1 / 64))
    write_raster(tmp_path / "dem/far.tif", heights, **create_profile(0, 10, 1 / 64))
    joined = write_raster(tmp_path / "joined.tif", heights, **create_profile(179, 10, 1 / 64))
    tileset = open_layers(tmp_path, image={"files": "a.tif"}, dem={"files": "dem", "resampling": "nearest"})
    expected = run_gdalwarp(joined, tileset.scenes[0].grid, "near")
    assert expected.count() == expected.size
    assert_matches_masked(read_scene(tileset)["dem"], expected)


def test_quality_file_with_other_longitudes_masks_the_scene(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 2, 8)), **create_profile(266, 50))
    flags = np.zeros((1, 180, 360), "uint8")
    flags[..., 90:] = 1
    write_raster(tmp_path / "clouds.tif", flags, **create_profile(-180, 90))
    tileset = open_layers(tmp_path, image={"files": "a.tif", "quality": {"files": "clouds.tif", "drop": [1]}})
    assert read_scene(tileset)["valid"][0].tolist() == [True] * 4 + [False] * 4


@parametrize_crossing_grids
def test_split_area_on_180_degrees_contains_the_scene(tmp_path, profile):
    write_raster(tmp_path / "a.tif", create_noise((1, 100, 100)), **profile)
    write_raster(tmp_path / "b.tif", create_noise((1, 100, 100)), **create_profile(10, 10, 0.001))
    write_rectangles(tmp_path / "val.geojson", (179, 8, 180, 10), (-180, 8, -179, 10))
    path = write_layers_config(tmp_path, image={"files": "*.tif"}, split={"train": 1, "val": {"area": "val.geojson"}})
    for split, expected in (("val", [0]), ("train", [1])):
        assert [int(sample["scene"]) for sample in geoload.TileDataset(path, split=split, normalize="raw")] == expected


@parametrize_crossing_grids
def test_points_on_both_sides_of_180_degrees_are_sampled(tmp_path, profile):
    path = write_raster(tmp_path / "a.tif", create_noise((1, 100, 100)), **profile)
    longitudes = [179.9805, -179.9805]
    write_geometries(tmp_path / "p.geojson", [{"type": "Point", "coordinates": [x, 9.0805]} for x in longitudes])
    dataset = geoload.TileDataset(path, size=1, normalize="raw", sampler=geoload.PointCrops(tmp_path / "p.geojson"))
    xs, ys = transform("EPSG:4326", profile["crs"], [179.9805, 180.0195], [9.0805] * 2)
    rows, columns = rasterio.transform.rowcol(get_positive_profile(profile)["transform"], xs, ys)
    assert [sample["origin"].tolist() for sample in dataset] == np.column_stack([rows, columns]).tolist()


@pytest.mark.parametrize(
    ("all_bounds", "crs"),
    [
        ([(179.7, 0.3, 180, 0.6), (-180, 0.3, -179.8, 0.6)], "EPSG:4326"),
        ([(179.7, 0.3, 180.2, 0.6)], "EPSG:4326"),
        ([(3_306_189, 33_172, 3_361_849, 66_346)], "EPSG:3832"),
    ],
    ids=["split", "beyond 180 degrees", "projected"],
)
def test_polygon_on_180_degrees_is_not_stretched_across_web_mercator(tmp_path, all_bounds, crs):
    size = 20_037_508.342789244 / 1800  # 0.1 degrees
    write_rectangles(tmp_path / "a.geojson", *all_bounds, crs=crs)
    for left, columns in ((1790, slice(7, 10)), (-1800, slice(0, 2))):
        profile = create_profile(left * size, 10 * size, size, "EPSG:3857")
        write_raster(tmp_path / "a.tif", create_noise((1, 10, 10)), **profile)
        expected = np.zeros((10, 10))
        expected[4:7, columns] = 1
        np.testing.assert_array_equal(read_mask(tmp_path), expected)
