"""No feature of a vector file is lost or misread silently."""

import json
import os
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine

import geoload
from geoload.errors import AmbiguousSourceError
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.samples import read_scene

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # GDAL warns about some malformed geometries.
LANGUAGE_DRIVER_OFFSET = 29  # The byte of a .dbf header that may declare an encoding.


def create_ring(column):
    return [[column, 0], [column + 1, 0], [column + 1, 1], [column, 1], [column, 0]]


def create_feature(geometry_type, coordinates, **members):
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "properties": {"crop": "wheat"}, "geometry": geometry, **members}


def write_config(directory, **layer):
    write_raster(directory / "a.tif", create_noise((1, 1, 3)), crs=4326, transform=Affine(1, 0, 0, 0, -1, 1))
    return write_layers_config(directory, image={"files": "a.tif"}, mask=layer)


def open_geojson(directory, *features, **layer):
    (directory / "a.geojson").write_text(json.dumps({"features": features, "type": "FeatureCollection"}))
    return geoload.open(write_config(directory, files="a.geojson", **(layer or {"burn": 1})))


def write_boxes(path, columns, value="forêt", field="crop", **options):
    """Write one feature for each of `columns`, of which None is a null geometry."""
    wkb = np.array(
        [None if column is None else shapely.box(column, 0, column + 1, 1).wkb for column in columns], object
    )
    values = np.array([value] * len(columns), object)
    pyogrio.raw.write(path, wkb, [values], [field], geometry_type="Polygon", crs="EPSG:4326", **options)
    return path


def overwrite_bytes(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def write_two_shapefiles(directory, file_encoding, declaration=None, **layer):
    """Write the same class to a UTF-8 shapefile with a .cpg file, and to one in `file_encoding` with `declaration`."""
    write_boxes(directory / "x.shp", [0], field="espèce")
    write_boxes(directory / "y.shp", [2], field="espèce", encoding=file_encoding)
    (directory / "y.cpg").unlink()
    if declaration is not None:
        (directory / "y.cpg").write_text(declaration)
    return write_config(directory, files="*.shp", attribute="espèce", background="other", **layer)


def assert_one_class(tileset):
    assert tileset.layers["mask"].classes == ["other", "forêt"]
    assert read_scene(tileset)["mask"].tolist() == [[1, 0, 1]]


def test_utf8_shapefile_without_a_cpg_file_has_the_same_classes(tmp_path, open_with_backend):
    assert_one_class(open_with_backend(write_two_shapefiles(tmp_path, "UTF-8")))


@pytest.mark.parametrize(("encoding", "declaration"), [("UTF-8", ""), ("UTF-8", "65001"), ("CP1252", "ANSI 1252")])
def test_cpg_file_that_gdal_does_not_recognize_is_applied(tmp_path, encoding, declaration):
    assert_one_class(geoload.open(write_two_shapefiles(tmp_path, encoding, declaration)))


@pytest.mark.parametrize(("encoding", "language_driver"), [("CP1252", b"\0"), ("UTF-8", b"\x57")])
def test_undeclared_encoding_is_rejected_until_the_layer_names_it(tmp_path, encoding, language_driver):
    write_boxes(tmp_path / "x.shp", [0])
    write_boxes(tmp_path / "y.shp", [2], encoding=encoding)
    (tmp_path / "y.cpg").unlink()
    overwrite_bytes(tmp_path / "y.dbf", LANGUAGE_DRIVER_OFFSET, language_driver)
    layer = {"files": "*.shp", "attribute": "crop", "background": "other"}
    with pytest.raises(AmbiguousSourceError, match=r"y\.shp: the value .*`encoding: cp1252`") as caught:
        geoload.open(write_config(tmp_path, **layer))
    assert caught.value.key == ("layers", "mask", "encoding")
    assert_one_class(geoload.open(write_config(tmp_path, **layer, encoding=encoding)))


def test_unknown_encoding_is_rejected(tmp_path):
    with pytest.raises(geoload.ConfigError, match="'ansii', which is not a text encoding"):
        geoload.open(write_two_shapefiles(tmp_path, "UTF-8", encoding="ansii"))


@pytest.mark.parametrize(
    "feature",
    [
        create_feature("Polygon", [create_ring(2)], type="feature"),
        {"type": "Polygon", "coordinates": [create_ring(2)]},
        {"type": "Feature", "properties": {}, "geom": {"type": "Polygon", "coordinates": [create_ring(2)]}},
        create_feature("Polygon", [], geometry="POLYGON ((2 0, 3 0, 3 1, 2 0))"),
        create_feature("Poly", [create_ring(2)]),
        create_feature("Polygon", create_ring(2)),
        create_feature("Polygon", [[[str(x), str(y)] for x, y in create_ring(2)]]),
        create_feature("MultiPolygon", [[create_ring(1)], create_ring(2)]),
        create_feature("LineString", [[2, 0]]),
        create_feature("Point", [float("nan"), 0.5]),
    ],
)
def test_feature_or_part_that_gdal_skips_is_rejected(tmp_path, feature):
    with pytest.raises(geoload.SourceError, match=r"a\.geojson: (has 2 features, and 1 can|the geometry of feature 2)"):
        open_geojson(tmp_path, create_feature("Polygon", [create_ring(0)]), feature)


def test_null_and_empty_geometries_and_open_rings_are_accepted(tmp_path):
    features = [
        create_feature("Polygon", [create_ring(0)[:-1]], id=9),
        create_feature("Polygon", [], geometry=None, id=3),
        create_feature("Polygon", [], id=3),
        create_feature("Point", [2.5, 0.5, 100], id=1, properties={"coordinates": "n/a", "features": [1]}),
    ]
    assert read_scene(open_geojson(tmp_path, *features))["mask"].tolist() == [[1, 0, 1]]


def test_geojson_attribute_matches_in_any_case(tmp_path):
    feature = create_feature("Polygon", [create_ring(1)])
    assert read_scene(open_geojson(tmp_path, feature, attribute="CROP", background="bare"))["mask"].tolist() == [
        [0, 1, 0]
    ]
    with pytest.raises(geoload.ConfigError, match=r"no attribute 'crp'\. Did you mean 'crop'"):
        open_geojson(tmp_path, feature, attribute="crp", background="bare")


def test_attribute_that_holds_lists_is_rejected(tmp_path):
    feature = create_feature("Polygon", [create_ring(0)], properties={"crop": ["wheat", "rye"]})
    with pytest.raises(geoload.SourceError, match="'crop' holds lists"):
        open_geojson(tmp_path, feature, attribute="crop", background="ignore")


def test_corrupt_shapefile_record_is_rejected_and_a_null_one_is_not(tmp_path):
    path = write_boxes(tmp_path / "x.shp", [0, None])
    assert read_scene(geoload.open(write_config(tmp_path, files="x.shp", burn=1)))["mask"].tolist() == [[1, 0, 0]]
    overwrite_bytes(path, 144, b"\xff\xff\xff\x0f")  # The first record's number of parts.
    with pytest.raises(geoload.SourceError, match="the geometry of feature 1 is corrupt"):
        geoload.open(tmp_path / "config.yaml")


def test_corrupt_geopackage_geometry_is_rejected_and_a_null_one_is_not(tmp_path):
    path = write_boxes(tmp_path / "x.gpkg", [0, None], layer_options={"SPATIAL_INDEX": "NO"})
    assert read_scene(geoload.open(write_config(tmp_path, files="x.gpkg", burn=1)))["mask"].tolist() == [[1, 0, 0]]
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE x SET geom = substr(geom, 1, 60) WHERE fid = 1")
    with pytest.raises(geoload.SourceError, match="1 feature with a corrupt geometry"):
        geoload.open(tmp_path / "config.yaml")


def test_geojson_above_the_size_limit_is_rejected(tmp_path):
    (tmp_path / "a.geojson").write_text('{"type": "FeatureCollection", "features": [')
    os.truncate(tmp_path / "a.geojson", 2**30 + 1)
    with pytest.raises(geoload.SourceError, match="the limit for GeoJSON is 1,073,741,824"):
        geoload.open(write_config(tmp_path, files="a.geojson", burn=1))


def test_zipped_shapefile_is_rejected_by_name(tmp_path):
    (tmp_path / "x.zip").write_bytes(b"PK\x03\x04\x14\0\0\0")
    with pytest.raises(geoload.SourceError, match=r"x\.zip: is a zip archive"):
        geoload.open(write_config(tmp_path, files="x.zip", burn=1))
