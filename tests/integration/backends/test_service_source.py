"""The requests that the service's client sends, and its validation of the responses."""

import pytest

import geoload
from tests.support.backends import override_backend_policy
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import assert_same_bits, read_scene
from tests.support.service_proxy import read_epoch, run_proxy


@pytest.mark.parametrize(
    ("modify_body", "message"),
    [
        (lambda body: body.replace(b"window,band,y,x", b"window,band,x,y"), "has axes"),
        (lambda body: body.replace(b'"U16"', b'"I16"'), "has dtype"),
        (lambda body: body[:-1], "shorter than"),
        (lambda body: body + b"\0", "longer than"),
    ],
)
def test_response_with_unexpected_layout_or_length_is_rejected(imagery_directory, serve_source, modify_body, message):
    def modify_response(response):
        response.body = modify_body(response.body)
        response.headers["Content-Length"] = len(response.body)

    with (
        run_proxy(serve_source(imagery_directory), modify_response) as proxy,
        pytest.raises(geoload.LayoutError, match=message),
    ):
        read_scene(geoload.open(proxy.url))


def test_redirect_is_not_followed_with_token(imagery_directory, serve_source):
    def redirect_request(response):
        response.status = 307
        response.headers["Location"] = f"{target_proxy.url}/batch"

    with (
        run_proxy(serve_source(imagery_directory)) as target_proxy,
        run_proxy(serve_source(imagery_directory), redirect_request) as proxy,
    ):
        with pytest.raises(geoload.GeoloadError, match="not followed"):
            read_scene(geoload.open(proxy.url, token="secret"))
        assert not target_proxy.batch_responses


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compressed_responses_are_smaller_and_reuse_one_connection(tmp_path, serve_source, compression):
    pixels = create_noise((3, 700, 700), high=16)
    path = write_raster(tmp_path / "a.tif", pixels, nodata=1)
    with run_proxy(serve_source(path)) as proxy:
        tileset = geoload.open(proxy.url, compression=compression)
        assert_same_bits(read_epoch(tileset), read_epoch(path))
        assert_same_bits(read_scene(tileset), read_scene(geoload.open(path)))
    assert len(proxy.batch_responses[-1].body) < pixels.nbytes // 2
    assert len({response.client_port for response in proxy.batch_responses}) == 1


def test_window_above_request_limits_is_fetched_in_cells(imagery_directory, serve_source, monkeypatch):
    local_tileset = geoload.open(imagery_directory)
    remote_tileset = geoload.open(serve_source(imagery_directory))
    wide_window = ("a", 5, -8500, 3, 9000)
    assert_same_bits(remote_tileset.read(*wide_window), local_tileset.read(*wide_window))
    override_backend_policy(monkeypatch, max_request_bytes=100_000)
    large_window = ("a", -3, -5, 290, 501)
    bands = ["B8A", None, "B02"]
    assert_same_bits(remote_tileset.read(*large_window, bands=bands), local_tileset.read(*large_window, bands=bands))


@pytest.mark.parametrize(
    ("name", "value"), [("compression", "zip"), ("local_copy", "lots"), ("local_copy", True), ("retry_seconds", -1)]
)
def test_error_names_invalid_remote_option(imagery_directory, name, value):
    with pytest.raises(geoload.GeoloadError, match=name):
        geoload.open(imagery_directory, **{name: value})
