"""The service's client during network errors, restarts and changes of the dataset."""

import os
import pickle
import threading
import time
from urllib.parse import urlsplit

import pytest
from geoload_service.app import create_app

import geoload
from geoload.executors.threads import map_in_threads
from tests.support.backends import override_backend_policy
from tests.support.imagery import create_noise, write_raster
from tests.support.retries import FakeClock, use_retry_timing
from tests.support.samples import assert_same_bits, read_scene
from tests.support.servers import run_server
from tests.support.service_proxy import concatenate_batches, read_epoch, run_proxy


def run_service(source, port=0):
    """Return a context that serves `source` as the dataset `d`, and yields the server's base URL."""
    return run_server(create_app({"d": geoload.open(source)}, None), port)


def truncate_body(response):
    response.body = response.body[: len(response.body) * 2 // 3]


def stall_body(response):
    response.body = response.body[:50]
    response.stall_seconds = 2


def set_service_unavailable(response):
    response.status = 503


def set_bad_gateway(response):
    response.status = 502


@pytest.mark.parametrize("compression", ["none", "lz4"])
@pytest.mark.parametrize("inject_error", [truncate_body, stall_body, set_service_unavailable, set_bad_gateway])
def test_epoch_is_unchanged_by_transient_error(imagery_directory, serve_source, monkeypatch, inject_error, compression):
    url = serve_source(imagery_directory)
    expected = read_epoch(imagery_directory)
    # With a small buffer, some windows arrive before the body is truncated.
    override_backend_policy(monkeypatch, read_timeout_seconds=0.4, receive_buffer_bytes=300_000)
    with run_proxy(url, inject_error, response_index=1) as proxy:
        assert_same_bits(read_epoch(geoload.open(proxy.url, compression=compression)), expected)
    assert len(proxy.batch_responses) > 3


def test_epoch_continues_after_server_restart(imagery_directory):
    expected = read_epoch(imagery_directory, sampler=None)
    with run_service(imagery_directory) as base_url:
        dataset = geoload.TileDataset(f"{base_url}/datasets/d", size=128)
        stream = iter(geoload.TileStream(dataset, batch_size=2, shuffle=True, threads=1, prefetch_bytes=0))
        batches = [next(stream)]
    reader_thread = threading.Thread(target=batches.extend, args=(stream,))
    reader_thread.start()
    reader_thread.join(0.3)
    assert reader_thread.is_alive()
    with run_service(imagery_directory, urlsplit(base_url).port):
        reader_thread.join()
    assert_same_bits(concatenate_batches(batches), expected)


def test_retry_timeout_error_names_server(imagery_directory):
    with run_service(imagery_directory) as base_url:
        tileset = geoload.open(f"{base_url}/datasets/d", retry_seconds=0.1)
    with pytest.raises(geoload.SourceError, match=rf"{base_url}.*Check that `geoload serve` is running"):
        geoload.TileDataset(tileset)[0]


def test_retry_loop_can_be_cancelled(imagery_directory):
    with run_service(imagery_directory) as base_url:
        tileset = geoload.open(f"{base_url}/datasets/d", retry_seconds=10_000)
    tasks = [lambda: None, lambda: read_scene(tileset)]
    results = map_in_threads(lambda task: task(), tasks, thread_count=2)
    next(results)
    time.sleep(0.05)
    results.close()  # Ctrl-C does this too. It returns only after the threads have exited.


def test_client_waits_for_retry_after_header(imagery_directory, serve_source):
    def request_delay(response):
        response.status = 503
        response.headers["Retry-After"] = 7

    clock = FakeClock()
    with (
        run_proxy(serve_source(imagery_directory), request_delay, response_index=0) as proxy,
        use_retry_timing(clock=clock),
    ):
        read_scene(geoload.open(proxy.url))
    (delay_seconds,) = clock.sleep_durations
    assert 7 <= delay_seconds < 8


def test_changed_dataset_raises_instead_of_mixing_versions(tmp_path, serve_source):
    tileset = geoload.open(serve_source(write_raster(tmp_path / "a.tif", create_noise((1, 9, 9))), "changing"))
    serve_source(write_raster(tmp_path / "a.tif", create_noise((1, 9, 9), seed=1)), "changing")
    message = "changed after it was opened"
    with pytest.raises(geoload.GeoloadError, match=message):
        read_scene(tileset)
    with pytest.raises(geoload.GeoloadError, match=message):
        read_scene(pickle.loads(pickle.dumps(tileset)))
    with pytest.raises(geoload.GeoloadError, match=message):
        _ = tileset.splits


def test_client_continues_after_restart_if_only_permissions_changed(imagery_directory):
    with run_service(imagery_directory) as base_url:
        tileset = geoload.open(f"{base_url}/datasets/d")
        expected = read_scene(tileset)
    (imagery_directory / "a.tif").chmod(0o400)
    with run_service(imagery_directory, urlsplit(base_url).port):
        assert_same_bits(read_scene(tileset), expected)


def test_client_raises_after_restart_if_pixels_changed_with_preserved_times(imagery_directory):
    with run_service(imagery_directory) as base_url:
        tileset = geoload.open(f"{base_url}/datasets/d")
        read_scene(tileset)
    path = imagery_directory / "a.tif"
    stat = path.stat()
    with path.open("r+b") as file:
        file.seek(stat.st_size // 2)
        file.write(b"\x07" * 1000)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with (
        run_service(imagery_directory, urlsplit(base_url).port),
        pytest.raises(geoload.SourceError, match="the dataset changed"),
    ):
        read_scene(tileset)
