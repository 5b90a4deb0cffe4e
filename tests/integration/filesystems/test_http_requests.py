"""Logins, redirects and nonstandard responses of web servers."""

import gzip
import socket
import threading

import numpy as np
import pytest

import geoload
from geoload.errors import TransientError
from geoload.filesystems import http_requests
from tests.support.file_servers import MockResponse, create_s3_error, set_response
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import read_scene

PIXELS = create_noise((1, 20, 30))


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    """Make a deadlock fail quickly. GDAL may hold the GIL during a request, and the server's thread needs it."""
    monkeypatch.setattr(http_requests, "READ_TIMEOUT_SECONDS", 5)
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "2")


@pytest.fixture
def raster_url(file_server):
    write_raster(file_server.directory / "bucket/a.tif", PIXELS)
    return f"{file_server.url}/bucket/a.tif"


def assert_raster_is_read(url):
    np.testing.assert_array_equal(read_scene(geoload.open(url))["image"], PIXELS)


def test_login_or_signature_in_url_overrides_netrc(file_server, raster_url, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login x password y\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", file_server.url)
    authorization_by_url = {
        raster_url: "Basic eDp5",  # x:y
        raster_url.replace("//", "//a:b@"): "Basic YTpi",  # a:b
        "s3://bucket/a.tif": None,
    }
    for url, expected in authorization_by_url.items():
        http_requests.fetch_file(url, 0)
        assert file_server.requests[-1].headers["Authorization"] == expected


def test_gdal_adds_no_login_to_signed_url(file_server, raster_url, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login anonymous password x\n")
    monkeypatch.setenv("GDAL_HTTP_NETRC_FILE", str(tmp_path / "netrc"))
    read_scene(geoload.open(f"{raster_url}?X-Amz-Signature=1"))
    gdal_requests = [request for request in file_server.requests if request.headers["User-Agent"].startswith("GDAL")]
    assert {request.headers["Authorization"] for request in gdal_requests} == {None}


def test_login_may_redirect_and_set_cookie(file_server, raster_url):
    def require_login(request):
        if request.path.startswith("/login"):
            _, _, target_path = request.path.partition("=")
            return MockResponse(302, {"Location": target_path, "Set-Cookie": "session=1; Path=/"})
        if "session=1" not in request.headers.get("Cookie", ""):
            return MockResponse(302, {"Location": f"/login?to={request.path}"})
        return None

    file_server.intercept = require_login
    assert_raster_is_read(raster_url)


def test_connection_is_reused_after_404(file_server, raster_url):
    set_response(file_server, create_s3_error(404, "NoSuchKey"))
    for _ in range(3):
        with pytest.raises(http_requests.RemoteFileNotFoundError):
            http_requests.fetch_file(raster_url, 0)
    assert len({request.client_address for request in file_server.requests}) == 1


def test_html_fallback_page_is_not_taken_for_sidecar(file_server, raster_url):
    set_response(file_server, MockResponse(200, body=b"<html>"), lambda request: not request.path.endswith(".tif"))
    assert_raster_is_read(raster_url)


def test_raster_is_read_without_head_requests(file_server, raster_url):
    set_response(file_server, MockResponse(403), lambda request: request.command == "HEAD")
    assert_raster_is_read(raster_url)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (
            MockResponse(206, {"Content-Range": "bytes 0-3/99", "Content-Encoding": "gzip"}, gzip.compress(b"")[:4]),
            "Encoding: gzip",
        ),
        (MockResponse(206, {"Content-Range": "bytes 0-3/*"}, b"1234"), "another range"),
        (MockResponse(206, {"Content-Range": "bytes 0-1/99"}, b"12"), "another range"),
        (MockResponse(206, {"Content-Range": "bytes 4-7/99"}, b"1234"), "another range"),
        (MockResponse(200, body=b"12345"), "no byte ranges"),
    ],
)
def test_response_that_is_not_requested_range_is_rejected(file_server, raster_url, response, message):
    set_response(file_server, response)
    with pytest.raises(geoload.SourceError, match=message):
        http_requests.fetch_file(raster_url, 0, 4)


def test_disconnect_during_tls_handshake_is_transient():
    def close_after_client_hello():
        connection, _ = listener.accept()
        with connection:
            connection.recv(1 << 16)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(5)
        _, port = listener.getsockname()
        thread = threading.Thread(target=close_after_client_hello)
        thread.start()
        with pytest.raises(TransientError):
            http_requests.fetch_file_once(f"https://127.0.0.1:{port}/a.tif", 0, 1)
        thread.join()
