"""Vector files whose CRS or path would make GDAL fetch a URL or open another file."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely
from pyarrow import parquet

import geoload
from geoload.formats.crs import normalize_crs
from tests.support.file_servers import run_file_server
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.samples import read_scene

POINT = shapely.Point(300_015, 4_999_985)


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "2")  # GDAL may hold the GIL, which the server's thread needs.
    with run_file_server(tmp_path) as server:
        yield server


def open_with_labels(vector_path):
    directory = vector_path.parent
    write_raster(directory / "image.tif", create_noise((1, 20, 30)))
    mask_layer = {"files": vector_path.name, "burn": 1}
    return geoload.open(write_layers_config(directory, image={"files": "image.tif"}, mask=mask_layer))


def write_geojson(path, collection_members="", geometry_members="", properties="{}", encoding="utf-8"):
    """Write POINT with additional JSON text, whose spelling and escapes are preserved."""
    geometry = f'{{{geometry_members} "type": "Point", "coordinates": [{POINT.x}, {POINT.y}]}}'
    feature = f'{{"type": "Feature", "properties": {properties}, "geometry": {geometry}}}'
    path.write_text(f'{{"type": "FeatureCollection", {collection_members} "features": [{feature}]}}', encoding)
    return path


def write_geopackage(path):
    pyogrio.raw.write(path, np.array([POINT.wkb], object), [], [], geometry_type="Point", crs="EPSG:32633")
    return path


@pytest.mark.parametrize("location", ["collection_members", "geometry_members"])
@pytest.mark.parametrize(
    "crs_prefix", ['"crs": {"type": "link"', '"CRS": {"Type": "URL"', r'"\u0063rs": {"type": "\u006cinked"']
)
def test_linked_crs_in_geojson_is_not_fetched(file_server, tmp_path, location, crs_prefix):
    crs_member = f'{crs_prefix}, "properties": {{"href": "{file_server.url}/crs"}}}},'
    path = write_geojson(tmp_path / "a.geojson", **{location: crs_member})
    with pytest.raises(geoload.SourceError, match=r"a\.geojson: its `crs` is a link"):
        open_with_labels(path)
    assert not file_server.requests


def test_link_in_geojson_properties_is_accepted(tmp_path):
    crs_member = '"crs": {"type": "name", "properties": {"name": "EPSG:32633"}},'
    properties = '{"type": "link", "url": "é"}'
    path = write_geojson(tmp_path / "a.geojson", crs_member, properties=properties, encoding="utf-8-sig")
    assert read_scene(open_with_labels(path))["mask"].sum() == 1


@pytest.mark.parametrize("prefix", ["", " ", "ESRI::", "/vsicurl/"])
def test_crs_url_in_geoparquet_is_not_fetched(file_server, tmp_path, prefix):
    column_metadata = {"encoding": "WKB", "crs": f"{prefix}{file_server.url}/crs"}
    metadata = {"geo": json.dumps({"primary_column": "g", "columns": {"g": column_metadata}})}
    path = tmp_path / "a.parquet"
    parquet.write_table(pa.table({"g": [POINT.wkb]}, metadata=metadata), path)
    with pytest.raises(geoload.SourceError, match=r"a\.parquet.*CRS is an address"):
        open_with_labels(path)
    assert not file_server.requests


def test_crs_name_may_contain_url():
    assert "127.0.0.1" in normalize_crs('LOCAL_CS["see https://127.0.0.1:9/"]')


@pytest.mark.parametrize("name", ["a!b.gpkg", "b.gpkg;1.gpkg"])
def test_path_that_pyogrio_resolves_to_another_file_is_rejected(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / name
    path.write_bytes(write_geopackage(tmp_path / "b.gpkg").read_bytes())
    with pytest.raises(geoload.SourceError, match="Rename"):
        open_with_labels(path)


def test_undefined_crs_in_geopackage_counts_as_missing(tmp_path):
    path = write_geopackage(tmp_path / "a.gpkg")
    with closing(sqlite3.connect(path)) as database:
        database.executescript("update gpkg_geometry_columns set srs_id = -1; update gpkg_contents set srs_id = -1")
    with pytest.raises(geoload.SourceError, match="has no CRS"):
        open_with_labels(path)
