"""The backends that every test in this directory runs against. To add one, add an entry to `BACKENDS`."""

import uuid
from contextlib import closing
from dataclasses import replace

import boto3
import pytest

import geoload
from geoload.backends.memory_cache import add_memory_cache
from geoload.tileset.export.store_writer import write_store

_MEMORY_CACHE_BYTES = 1 << 20  # This is less than the larger sources need, so that reads evict tiles.


def open_files(source, request, compression):
    return geoload.open(source)


def open_local_store(source, request, compression):
    store_path = request.getfixturevalue("tmp_path_factory").mktemp("store")
    write_store(geoload.open(source), store_path, compression=compression)
    return geoload.open(store_path)


def open_object_store(source, request, compression):
    request.getfixturevalue("monkeypatch").setenv("AWS_ENDPOINT_URL", request.getfixturevalue("s3_server"))
    store_url = f"s3://{request.getfixturevalue('contract_bucket')}/{uuid.uuid4().hex}.zarr"
    write_store(geoload.open(source), store_url, compression=compression)
    return geoload.open(store_url)


def open_service(source, request, compression):
    serve_source = request.getfixturevalue("serve_source")
    return geoload.open(serve_source(source), compression=compression)


def open_memory_cache(source, request, compression):
    tileset = geoload.open(source)
    backends = {name: add_memory_cache(backend, _MEMORY_CACHE_BYTES) for name, backend in tileset.backends.items()}
    return replace(tileset, backends=backends)


def open_disk_cached_service(source, request, compression):
    serve_source = request.getfixturevalue("serve_source")
    return geoload.open(serve_source(source), compression=compression, local_copy="1GB")


# Each function returns a `TileSet` with the data of the source files `source`. `request` gives it access to fixtures,
# and it ignores `compression` if the backend has no such setting.
BACKENDS = {
    "files": open_files,
    "local_store": open_local_store,
    "object_store": open_object_store,
    "service": open_service,
    "memory_cache": open_memory_cache,
    "disk_cached_service": open_disk_cached_service,
}


@pytest.fixture(scope="session")
def contract_bucket(s3_server):
    """Return the name of a bucket on the loopback S3 server. It is first requested under the dummy credentials."""
    name = uuid.uuid4().hex
    with closing(boto3.Session().client("s3", region_name="us-east-1", endpoint_url=s3_server)) as client:
        client.create_bucket(Bucket=name)
    return name


@pytest.fixture(params=BACKENDS)
def open_backend(request):
    """Return a function that opens source files through one backend. A test that uses it runs once for each."""

    def open_source(source, compression="none"):
        return BACKENDS[request.param](source, request, compression)

    return open_source


@pytest.fixture
def open_all_backends(request):
    """Return a function that opens source files through every backend, and returns the tilesets by backend name."""

    def open_source(source, compression="none", excluded_names=()):
        return {name: BACKENDS[name](source, request, compression) for name in BACKENDS if name not in excluded_names}

    return open_source
