"""A loopback file server whose responses a test can replace, and sources for it to serve."""

import json
from contextlib import contextmanager
from typing import NamedTuple

import geoload
from examples.range_server import RangeRequestHandler, run_range_server
from geoload.tileset.export.store_writer import write_store
from tests.support.format_1_store import convert_to_format_1
from tests.support.imagery import write_raster

SECRET = "s3cr3t"


class MockResponse(NamedTuple):
    """A response that the server sends instead of a file."""

    status: int
    headers: dict | None = None
    body: bytes = b""


class _InterceptingHandler(RangeRequestHandler):
    """Records each request, and passes it to the server's `intercept` before it serves a file."""

    def do_GET(self):
        self.server.requests.append(self)
        response = self.server.intercept(self)
        if response is None:
            super().do_GET()
            return
        self.send_response(response.status)
        for name, value in (response.headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(response.body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(response.body)

    def do_HEAD(self):
        self.do_GET()


@contextmanager
def run_file_server(directory):
    """Yield a `RangeServer` with two more attributes.

    `intercept(request)` may modify the request, and returns a `MockResponse` or None to serve the file. `requests`
    receives the handler of each request. Requests on one connection share a handler.
    """
    with run_range_server(directory) as server:
        server.requests = []
        server.intercept = lambda request: None
        server.RequestHandlerClass = _InterceptingHandler
        yield server


def set_response(server, response, condition=lambda request: True):
    """Send `response` for each request that satisfies `condition`, and serve the file for any other."""
    server.intercept = lambda request: response if condition(request) else None


def create_s3_error(status, code):
    """Return an S3 error whose body quotes a secret, as real ones do."""
    return MockResponse(status, body=f"<Error><Code>{code}</Code><Token-0>{SECRET}</Token-0></Error>".encode())


def is_from_gdal(request):
    return "python" not in request.headers.get("User-Agent", "").lower()


def create_stac_item(item_id, assets, properties, version="1.0.0"):
    item = {"type": "Feature", "stac_version": version, "geometry": None, "links": []}
    return item | {"id": item_id, "properties": properties, "assets": assets}


def publish_source(server, kind, pixels):
    """Write `pixels` to the server's a.tif, and return the URL of a source of the given kind that holds them."""
    raster_path = write_raster(server.directory / "a.tif", pixels, compress="deflate")
    if kind == "imagery":
        return f"{server.url}/a.tif"
    if kind == "stac":
        item = create_stac_item("a", {"data": {"href": "./a.tif"}}, {"datetime": "2020-01-01T00:00:00Z"})
        (server.directory / "item.json").write_text(json.dumps(item))
        return f"{server.url}/item.json"
    write_store(geoload.open(raster_path), server.directory / "a.zarr")
    if kind == "format 1 store":
        convert_to_format_1(server.directory / "a.zarr")
    return f"{server.url}/a.zarr"
