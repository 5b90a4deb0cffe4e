"""Authentication by token, and the restriction to loopback of a server that has no token."""

import re

import pytest
from geoload_service.app import create_app
from geoload_service.server import create_listener

import geoload
from tests.support.network import send_request
from tests.support.samples import assert_same_bits, read_scene
from tests.support.servers import run_server
from tests.support.service_requests import get_base_url

INVALID_AUTH_HEADERS = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic secret"}]


def test_every_data_route_requires_the_token(imagery_directory, monkeypatch):
    with run_server(create_app({"d": geoload.open(imagery_directory)}, "secret")) as base_url:
        openapi = send_request(f"{base_url}/openapi.json").json()
        for path_template, (method,) in openapi["paths"].items():
            path = re.sub(r"\{\w+\}", "0", path_template.replace("{name}", "d"))
            expected_status = 200 if path == "/healthz" else 401
            for headers in INVALID_AUTH_HEADERS:
                assert send_request(base_url + path, method.upper(), headers=headers).status == expected_status, path
        for public_path in ("/", "/docs", "/static/viewer.js"):
            assert send_request(base_url + public_path).status == 200, public_path
        assert send_request(f"{base_url}/static/%2e%2e/app.py").status == 404

        dataset_url = f"{base_url}/datasets/d"
        with pytest.raises(geoload.GeoloadError, match=r"401.*GEOLOAD_TOKEN"):
            geoload.open(dataset_url, token="wrong")
        monkeypatch.setenv("GEOLOAD_TOKEN", "secret\n")
        assert_same_bits(read_scene(geoload.open(dataset_url)), read_scene(geoload.open(imagery_directory)))


@pytest.mark.parametrize("path", ["/datasets", "/metrics", "/"])
def test_server_without_a_token_accepts_only_a_loopback_host_header(dataset_url, path):
    url = get_base_url(dataset_url) + path
    for host in ("rebound.example", "localhost.example:80", "x@localhost", "127.0.0.1.example", ""):
        assert send_request(url, headers={"Host": host}).status == 403, host
    for host in ("localhost:8000", "LOCALHOST", "[::1]:1", "[::1]", "127.0.0.2"):
        assert send_request(url, headers={"Host": host}).status == 200, host


def test_server_without_a_token_binds_only_to_loopback():
    with pytest.raises(geoload.GeoloadError, match="Set GEOLOAD_TOKEN"):
        create_listener("0.0.0.0", 0, None)
