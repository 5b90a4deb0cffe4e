"""The service under concurrent requests, slow clients and oversized requests."""

import gc
import json
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from geoload_service.app import create_app
from geoload_service.limits import ServiceLimits

import geoload
from geoload.backends.files import file_packs
from geoload.backends.service import wire
from geoload.backends.statistics import band_stats
from tests.support.imagery import create_noise, write_raster
from tests.support.network import send_request
from tests.support.processes import wait_until
from tests.support.servers import run_server
from tests.support.service_requests import (
    LARGE_BATCH_REQUEST,
    NPY_HEADER_BYTES,
    fetch_metric,
    get_base_url,
    open_connection,
    serve_with_limits,
    start_batch_request,
)

BLOCKED_REQUEST_COUNT = 40
COLD_TILE_PATH = "/datasets/cold/tiles/0.npy"
COLD_TILE_RESPONSE_BYTES = NPY_HEADER_BYTES + 9 * 9 * 4


@pytest.fixture
def block_cold_requests(imagery_directory, tmp_path, monkeypatch):
    """Return a context manager that serves the datasets `cold` and `warm` with the given limits, and yields their URL.

    Within it, `BLOCKED_REQUEST_COUNT` requests wait for an uncached tile of `cold`. On exit it lets the tile be
    decoded, and asserts that this happens once and that all of the requests succeed.
    """
    decode_tiles = file_packs.decode_tiles
    may_decode = threading.Event()
    wait_results = []

    def decode_when_released(*arguments):
        wait_results.append(may_decode.wait(60))
        return decode_tiles(*arguments)

    @contextmanager
    def block_requests(**limits):
        cold_cache = tmp_path / "cold"
        cold_tileset = geoload.open(write_raster(tmp_path / "cold.tif", create_noise((1, 9, 9))), cache=cold_cache)
        app = create_app(
            {"cold": cold_tileset, "warm": geoload.open(imagery_directory)}, None, limits=ServiceLimits(**limits)
        )
        next(cold_cache.glob("packs/*/tiles/c.0.0.0.0")).unlink()
        monkeypatch.setattr(file_packs, "decode_tiles", decode_when_released)
        with run_server(app) as base_url, ThreadPoolExecutor(BLOCKED_REQUEST_COUNT) as executor:
            responses = executor.map(send_request, [base_url + COLD_TILE_PATH] * BLOCKED_REQUEST_COUNT)
            try:
                wait_until(lambda: fetch_metric(base_url, "geoload_requests_in_flight") == BLOCKED_REQUEST_COUNT)
                yield base_url
            finally:
                may_decode.set()
            outcomes = {(response.status, len(response.data)) for response in responses}
        assert outcomes == {(200, COLD_TILE_RESPONSE_BYTES)}
        assert wait_results == [True]

    return block_requests


@pytest.fixture
def disabled_garbage_collector():
    gc.disable()
    yield
    gc.enable()


def test_cold_tile_is_decoded_once_and_blocks_no_other_dataset(block_cold_requests):
    with block_cold_requests(max_dataset_requests=BLOCKED_REQUEST_COUNT) as base_url:
        rejected_response = send_request(base_url + COLD_TILE_PATH)
        assert rejected_response.status == 503
        assert rejected_response.headers["Retry-After"] == "1"
        assert send_request(f"{base_url}/datasets/warm").status == 200
        assert send_request(f"{base_url}/datasets/warm/tiles/0.npy").status == 200


def test_request_limit_applies_to_all_datasets_but_not_to_the_health_check(block_cold_requests):
    with block_cold_requests(max_requests=BLOCKED_REQUEST_COUNT) as base_url:
        assert send_request(f"{base_url}/datasets/warm").status == 503
        assert send_request(f"{base_url}/healthz").status == 200


def test_concurrent_requests_compute_percentiles_once(imagery_directory, serve_source, monkeypatch):
    dataset_url = serve_source(imagery_directory)
    compute_percentiles = band_stats.compute_percentiles
    calls = []

    def compute_slowly(*arguments):
        time.sleep(0.2)
        calls.append(arguments)
        return compute_percentiles(*arguments)

    monkeypatch.setattr(band_stats, "compute_percentiles", compute_slowly)
    with ThreadPoolExecutor(6) as executor:
        responses = executor.map(send_request, [f"{dataset_url}/percentiles"] * 6)
        assert len({response.data for response in responses}) == 1
    assert len(calls) == 1


@pytest.mark.parametrize(
    "body", [LARGE_BATCH_REQUEST, {"windows": [[0, 0, 0]], "height": 2400, "width": 2400, "packed": True}]
)
def test_slow_clients_leave_memory_for_small_responses(imagery_directory, body):
    with serve_with_limits(imagery_directory, max_bytes_in_flight=110_000_000) as dataset_url:
        with ExitStack() as stack:
            responses = [stack.enter_context(start_batch_request(dataset_url, body)) for _ in range(3)]
            assert [response.status for response in responses] == [200, 200, 503]
            assert send_request(f"{dataset_url}/tiles/0.npy").status == 200
        wait_until(lambda: send_request(f"{dataset_url}/batch", json=LARGE_BATCH_REQUEST).status == 200)


def test_stalled_clients_are_disconnected(imagery_directory):
    with serve_with_limits(imagery_directory, stall_timeout_seconds=0.2) as dataset_url:
        with start_batch_request(dataset_url, LARGE_BATCH_REQUEST, content_length=100_000) as response:
            assert response.status == 408
        with start_batch_request(dataset_url, LARGE_BATCH_REQUEST) as response:
            wait_until(lambda: fetch_metric(get_base_url(dataset_url), "geoload_bytes_in_flight") == 0)
            assert response.status == 200
            assert response.count_remaining_bytes() < 30_000_000


@pytest.mark.usefixtures("disabled_garbage_collector")  # A server may send hundreds of batches between collections.
@pytest.mark.parametrize("disconnects_early", [False, True])
def test_response_memory_is_freed_without_a_garbage_collection(
    imagery_directory, serve_source, monkeypatch, disconnects_early
):
    dataset_url = serve_source(imagery_directory)
    encode_batch = wire.encode_batch
    image_references = []

    def record_image(arrays, axes):
        image_references.append(weakref.ref(arrays["image"]))
        return encode_batch(arrays, axes)

    monkeypatch.setattr(wire, "encode_batch", record_image)
    with open_connection(dataset_url) as connection:
        path = f"{urlsplit(dataset_url).path}/batch"
        connection.request("POST", path, json.dumps(LARGE_BATCH_REQUEST), {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            response.read(10_000_000 if disconnects_early else None)
        if disconnects_early:
            connection.close()
        (image_reference,) = image_references
        wait_until(lambda: image_reference() is None)


def test_oversized_request_body_is_rejected_from_its_header_or_while_it_arrives(imagery_directory, serve_source):
    dataset_url = serve_source(imagery_directory)
    with start_batch_request(dataset_url, {}, content_length=10**12) as response:
        assert response.status == 413
    assert send_request(f"{dataset_url}/batch", body=iter([b" " * 600_000] * 2), chunked=True).status == 413
