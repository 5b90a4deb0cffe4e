"""Servers that have replicas with different ETags, or that lack suffix ranges."""

import itertools
import shutil

import numpy as np
import pytest

import geoload
from tests.support.file_servers import MockResponse, is_from_gdal, publish_source
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import read_scene

PIXELS = create_noise((2, 64, 96))


def add_replica(server, *, is_chosen_per_connection=False):
    """Alternate between a copy with other ETags, which responds first, and the original. Return its directory."""
    temporary_directory = server.directory.with_name("copy")
    shutil.copytree(server.directory, temporary_directory, copy_function=shutil.copyfile)
    replica_directory = temporary_directory.rename(server.directory / "replica")
    counters = {}

    def route_request(request):
        if not is_chosen_per_connection or not hasattr(request, "uses_replica"):
            counter = counters.setdefault((request.path, is_from_gdal(request)), itertools.count())
            request.uses_replica = next(counter) % 2 == 0
        if request.uses_replica:
            request.path = f"/replica{request.path}"

    server.intercept = route_request
    return replica_directory


@pytest.mark.parametrize("kind", ["imagery", "store", "format 1 store"])
def test_replicas_with_different_etags_are_read(file_server, kind):
    url = publish_source(file_server, kind, PIXELS)
    add_replica(file_server)
    np.testing.assert_array_equal(read_scene(geoload.open(url))["image"], PIXELS)


def test_replica_that_is_chosen_per_connection_is_read(file_server):
    tileset = geoload.open(publish_source(file_server, "imagery", PIXELS))
    add_replica(file_server, is_chosen_per_connection=True)
    np.testing.assert_array_equal(read_scene(tileset)["image"], PIXELS)


def test_replica_with_different_content_is_rejected(file_server):
    write_raster(file_server.directory / "a.tif", PIXELS)  # Without compression, both files have the same size.
    tileset = geoload.open(f"{file_server.url}/a.tif")
    write_raster(add_replica(file_server) / "a.tif", PIXELS[::-1])
    with pytest.raises(geoload.SourceError, match="changed after the source was opened"):
        read_scene(tileset)


@pytest.mark.parametrize("status", [200, 400, 416])
def test_store_is_read_without_suffix_ranges(file_server, status):
    def reject_suffix_range(request):
        if not request.headers.get("Range", "").startswith("bytes=-"):
            return None
        if status == 200:
            del request.headers["Range"]
            return None
        return MockResponse(status)

    url = publish_source(file_server, "store", PIXELS)
    file_server.intercept = reject_suffix_range
    np.testing.assert_array_equal(read_scene(geoload.open(url))["image"], PIXELS)
