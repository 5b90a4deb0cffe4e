"""The routes that describe the server, its datasets and their scenes, and the version headers of responses."""

import json

from geoload_service.app import create_app

import geoload
from tests.support.imagery import create_noise, write_raster
from tests.support.network import send_request
from tests.support.servers import run_server
from tests.support.service_requests import serve_with_limits


def test_metadata_describes_layers_and_scenes_without_paths(dataset_url, imagery_directory):
    description = send_request(dataset_url).json()
    layer = description["layers"]["image"]
    assert layer["bands"] == ["B02", "B03", "B8A"]
    assert layer["axes"] == ["tile", "band", "y", "x"]
    assert layer["stats"]["mean"] == geoload.open(imagery_directory).stats().mean.tolist()
    page = send_request(f"{dataset_url}/scenes?start=1&limit=1").json()
    assert page["total"] == 2
    assert [scene["id"] for scene in page["scenes"]] == ["b"]
    assert str(imagery_directory.parent) not in json.dumps([description, page])


def test_server_has_dataset_list_health_check_and_api_docs(imagery_directory):
    with run_server(create_app({"fields": geoload.open(imagery_directory)}, None)) as base_url:
        assert list(send_request(f"{base_url}/datasets").json()) == ["fields"]
        assert send_request(f"{base_url}/healthz").json() == {"status": "ok"}
        assert b"/openapi.json" in send_request(f"{base_url}/docs").data
        assert "/datasets/{name}/batch" in send_request(f"{base_url}/openapi.json").json()["paths"]


def test_scenes_are_paginated_and_filtered(dataset_url):
    assert send_request(f"{dataset_url}/scenes?limit=1").json()["next"] == 1
    assert send_request(f"{dataset_url}/scenes?start=1").json()["next"] is None
    matches = send_request(f"{dataset_url}/scenes?find=B").json()["scenes"]
    assert [(scene["index"], scene["id"]) for scene in matches] == [(1, "b")]


def test_client_follows_pages_that_the_server_truncates(imagery_directory):
    with serve_with_limits(imagery_directory, max_scales_per_page=1) as dataset_url:
        assert len(send_request(f"{dataset_url}/scenes").json()["scenes"]) == 1
        assert geoload.open(dataset_url).scenes.ids == ["a", "b"]


def test_etag_depends_on_the_data_and_the_query(tmp_path, serve_source):
    dataset_url = serve_source(write_raster(tmp_path / "a.tif", create_noise((1, 9, 9))), "tagged")
    tile_url = f"{dataset_url}/tiles/0.npy"
    first_response = send_request(tile_url)
    etag = first_response.headers["ETag"]
    conditional_headers = {"If-None-Match": f'"other", W/{etag}'}

    cached_response = send_request(tile_url, headers=conditional_headers)
    assert cached_response.status == 304
    assert cached_response.data == b""
    assert cached_response.headers["ETag"] == etag
    assert send_request(tile_url, "HEAD").headers["Content-Length"] == str(len(first_response.data))
    assert send_request(f"{tile_url}?normalize=raw", headers=conditional_headers).status == 200
    assert "ETag" not in send_request(f"{dataset_url}/tiles/5.npy").headers

    serve_source(write_raster(tmp_path / "a.tif", create_noise((1, 9, 9), seed=1)), "tagged")
    assert send_request(tile_url, headers=conditional_headers).status == 200
    stale_version_headers = {"Geoload-Version": first_response.headers["Geoload-Version"]}
    assert send_request(f"{dataset_url}/zarr/zarr.json", headers=stale_version_headers).status == 409
