"""Label layers that are rasterized from vector files, as gdal_rasterize rasterizes them."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pyogrio
import pytest
import shapely
from affine import Affine
from rasterio.crs import CRS

import geoload
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.reference import run_gdal, run_gdal_rasterize
from tests.support.samples import read_scene
from tests.support.vector_files import write_features

CROP_NAMES = ["barley", "maïs", "wheat"]
SCENE_POLYGON = shapely.box(300_000, 4_999_000, 301_000, 5_000_000)  # It covers a small scene on the default grid.


@pytest.fixture
def fields_path(tmp_path):
    """Overlapping discs with holes, some in two parts, across the edges of the tiles and of the scene `a.tif`."""
    write_raster(tmp_path / "a.tif", create_noise((1, 1100, 2200), "uint8", high=9), tiled=True)
    generator = np.random.default_rng(0)
    centers = shapely.points(generator.uniform((299_000, 4_988_000), (323_000, 5_001_000), (300, 2)))
    discs = shapely.difference(shapely.buffer(centers, generator.uniform(100, 900, 300)), shapely.buffer(centers, 60))
    discs[:20] = shapely.union(discs[:20], discs[20:40])
    codes = generator.integers(0, 3, 300)
    return write_features(tmp_path / "fields.gpkg", discs, code=codes, crop=np.array(CROP_NAMES)[codes])


def open_with_mask(directory, **layer):
    return geoload.open(write_layers_config(directory, image={"files": "a.tif"}, mask=layer))


def read_mask(directory, **layer):
    return read_scene(open_with_mask(directory, **layer))["mask"]


def convert_to_geoparquet(source_path, path, crs):
    _, _, wkb, (crops,) = pyogrio.raw.read(source_path, columns=["crop"])
    column_metadata = {"encoding": "WKB"}
    if crs != "EPSG:4326":  # GeoParquet defaults to longitude and latitude.
        column_metadata["crs"] = CRS.from_string(crs).to_dict(projjson=True)
    geo_metadata = json.dumps({"version": "1.1.0", "primary_column": "shape", "columns": {"shape": column_metadata}})
    pyarrow.parquet.write_table(pyarrow.table({"shape": wkb, "crop": crops}, metadata={"geo": geo_metadata}), path)


@pytest.mark.parametrize("filename", ["x.gpkg", "x.shp", "x.geojson", "x.parquet"])
@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326"])
def test_each_format_matches_gdal_rasterize(tmp_path, fields_path, filename, crs):
    ogr_path = tmp_path / filename.replace("parquet", "gpkg")
    run_gdal("ogr2ogr", "-t_srs", crs, "-lco", "ENCODING=UTF-8", ogr_path, fields_path)
    if filename.endswith("parquet"):
        convert_to_geoparquet(ogr_path, tmp_path / filename, crs)
    tileset = open_with_mask(tmp_path, files=filename, attribute="crop", background="ignore")
    assert tileset.layers["mask"].classes == CROP_NAMES
    expected = run_gdal_rasterize(ogr_path, tileset.scenes[0].grid, "-a", "code")
    np.testing.assert_array_equal(read_scene(tileset)["mask"], expected)


@pytest.mark.parametrize(
    ("layer", "expected_classes", "expected_labels"),  # The labels of the background, and of the codes 0, 1 and 2.
    [
        ({"burn": 1}, None, [0, 1, 1, 1]),
        ({"burn": 3, "background": "ignore"}, None, [-100, 3, 3, 3]),
        ({"attribute": "CROP", "background": "other"}, ["other", *CROP_NAMES], [0, 1, 2, 3]),
        ({"attribute": "code", "background": 300, "ignore": [1]}, None, [300, 0, -100, 2]),
        (
            {"attribute": "code", "background": "low", "classes": {0: "low", 1: "tall", 2: "low"}},
            ["low", "tall"],
            [0, 0, 1, 0],
        ),
        ({"attribute": "code", "background": "ignore", "kind": "values"}, None, [np.nan, 0, 1, 2]),
    ],
)
def test_layer_settings_give_the_labels_of_features_and_background(
    tmp_path, fields_path, layer, expected_classes, expected_labels
):
    tileset = open_with_mask(tmp_path, files="fields.gpkg", **layer)
    codes = run_gdal_rasterize(fields_path, tileset.scenes[0].grid, "-a", "code").astype(int)
    expected = np.array(expected_labels)[np.maximum(codes + 1, 0)]
    np.testing.assert_array_equal(read_scene(tileset)["mask"], expected)
    assert tileset.layers["mask"].classes == expected_classes


@pytest.mark.parametrize(("all_touched", "gdal_options"), [(False, []), (True, ["-at"])])
def test_points_and_lines_match_gdal_rasterize_on_a_rotated_grid(tmp_path, all_touched, gdal_options):
    write_raster(tmp_path / "a.tif", create_noise((1, 300, 300)), transform=TRANSFORM @ Affine.rotation(10))
    geometries = [
        shapely.Point(300_503, 4_999_007),
        shapely.LineString([(300_011, 4_999_803), (302_207, 4_997_511)]),
        shapely.box(301_003, 4_999_003, 301_207, 4_999_307),
        None,
    ]
    path = write_features(tmp_path / "x.gpkg", geometries)
    tileset = open_with_mask(tmp_path, files="x.gpkg", burn=1, all_touched=all_touched)
    assert any("1 feature" in note for note in tileset.notes)
    expected = run_gdal_rasterize(path, tileset.scenes[0].grid, "-burn", 1, *gdal_options) == 1
    np.testing.assert_array_equal(read_scene(tileset)["mask"], expected)


def test_long_reprojected_edge_matches_gdal_rasterize_on_a_small_chip(tmp_path):
    transform = Affine(10, 0, 500_000, 0, -10, 5_094_400)  # The chip is just north of 46 degrees.
    write_raster(tmp_path / "a.tif", create_noise((1, 16, 16)), transform=transform)
    path = write_features(tmp_path / "x.gpkg", [shapely.box(14, 45, 16, 46)], "EPSG:4326")
    tileset = open_with_mask(tmp_path, files="x.gpkg", burn=1)
    assert read_scene(tileset)["mask"].all()
    assert (run_gdal_rasterize(path, tileset.scenes[0].grid, "-burn", 1) == 1).all()


def test_file_of_one_scene_may_be_empty(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 4, 4)))
    (tmp_path / "a.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    assert not read_mask(tmp_path, files="{scene}.geojson", attribute="kind", background=0).any()


def test_replaced_attribute_table_invalidates_the_cached_labels(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 4, 4)))
    write_features(tmp_path / "x.shp", [SCENE_POLYGON], code=[1])
    write_features(tmp_path / "y.shp", [SCENE_POLYGON], code=[2])
    assert (read_mask(tmp_path, files="x.shp", attribute="code", background=0) == 1).all()
    (tmp_path / "y.dbf").replace(tmp_path / "x.dbf")
    assert (read_mask(tmp_path, files="x.shp", attribute="code", background=0) == 2).all()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def truncate_attribute_table(path):
    truncate_file(path.with_suffix(".dbf"))


def delete_projection_file(path):
    path.with_suffix(".prj").unlink()


def rename_crs_member(path):
    path.write_text(path.read_text().replace('"crs"', '"was"'))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("filename", "corrupt_file", "layer", "message"),
    [
        ("x.shp", delete_projection_file, {}, r"x\.shp: has no CRS"),
        ("x.shp", truncate_file, {}, r"x\.shp: .*(is truncated|cannot be read)"),
        ("x.shp", truncate_attribute_table, {}, r"x\.shp: .*(is truncated|cannot be read)"),
        ("x.gpkg", truncate_file, {}, r"x\.gpkg: cannot be read"),
        ("x.geojson", truncate_file, {}, r"x\.geojson: cannot be read"),
        ("x.geojson", rename_crs_member, {}, "is in degrees"),
        ("x.gpkg", None, {"attribute": "crp"}, "no attribute 'crp'. Did you mean 'crop'"),
        ("x.gpkg", None, {"classes": ["barley", "wheat"]}, r"x\.gpkg: crop: 'maïs' is not in `classes`"),
        ("x.gpkg", None, {"table": "roads"}, "has the tables fields"),
    ],
)
def test_invalid_file_or_setting_is_reported(tmp_path, fields_path, filename, corrupt_file, layer, message):
    run_gdal("ogr2ogr", "-lco", "ENCODING=UTF-8", tmp_path / filename, fields_path)
    if corrupt_file:
        corrupt_file(tmp_path / filename)
    with pytest.raises(geoload.GeoloadError, match=message):
        read_mask(tmp_path, **{"files": filename, "attribute": "crop", "background": "ignore", **layer})


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"image": {"files": "i"}, "mask": {"files": "m"}}, "has the same footprint"),
        ({"image": {"files": "i", "quality": {"files": "m", "drop": 1}}}, "has the same footprint"),
        ({"image": {"files": "i"}, "mask": {"files": "m", "burn": 1}}, "named after the scenes"),
        ({"image": {"files": "i"}, "labels": {"files": "m/{scene}.tif"}}, "would be normalized as imagery"),
    ],
)
def test_labels_of_different_years_are_not_joined_by_footprint(tmp_path, layers, message):
    for year in (2019, 2020):
        write_raster(tmp_path / f"i/{year}.tif", create_noise((2, 4, 4)))
        write_raster(tmp_path / f"m/{year}.tif", create_noise((1, 4, 4)))
        write_features(tmp_path / f"m/{year}.gpkg", [SCENE_POLYGON])
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.open(write_layers_config(tmp_path, **layers))
