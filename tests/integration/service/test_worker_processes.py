"""The worker processes of `geoload serve`."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil

import geoload
from tests.support.network import send_request
from tests.support.processes import wait_until
from tests.support.samples import read_scene
from tests.support.service_requests import (
    LARGE_BATCH_REQUEST,
    NPY_HEADER_BYTES,
    fetch_metric,
    get_base_url,
    start_batch_request,
)

TILE_RESPONSE_BYTES = NPY_HEADER_BYTES + 3 * 5 * 5 * 4  # Three bands of 5 x 5 float32 values.


@contextmanager
def run_two_workers(source, log_path):
    """Run `geoload serve`, and yield its process."""
    command = [sys.executable, "-m", "geoload", "serve", "--port", "0", "--workers", "2", f"d={source}"]
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file, text=True) as server,
    ):
        try:
            yield server
        finally:
            server.kill()


def assert_metrics_include_both_workers(dataset_url, workers):
    base_url = get_base_url(dataset_url)
    for worker in workers:
        worker.suspend()  # The other worker must then accept the request.
        assert send_request(f"{dataset_url}/tiles/0.npy?size=5").status == 200
        worker.resume()
    wait_until(lambda: fetch_metric(base_url, "geoload_requests_total", route="tile_npy", status="200") == 2)
    assert fetch_metric(base_url, "geoload_sent_bytes_total", dataset="d") == 2 * TILE_RESPONSE_BYTES
    assert fetch_metric(base_url, "geoload_request_seconds_bucket", route="tile_npy", le="+Inf") == 2


def assert_killed_workers_are_restarted(dataset_url, workers, source):
    client = geoload.open(dataset_url)
    expected = read_scene(geoload.open(source))["image"]
    time.sleep(0.1)  # Lets the workers flush their logs.
    for worker in workers:
        worker.kill()
    assert np.array_equal(read_scene(client)["image"], expected)
    wait_until(lambda: fetch_metric(get_base_url(dataset_url), "geoload_worker_restarts_total") == 2)


def assert_shutdown_completes_responses(dataset_url, server):
    with start_batch_request(dataset_url, LARGE_BATCH_REQUEST) as response:
        server.terminate()
        time.sleep(0.6)
        assert server.poll() is None
        assert response.count_remaining_bytes() > 34_000_000
    assert server.wait(60) == 0


def read_log_records(log_path):
    """Return the JSON lines of the log, which also holds the progress lines of the startup."""
    return [json.loads(line) for line in log_path.read_text().splitlines() if "a second" not in line]


def test_workers_share_metrics_restart_and_shut_down_gracefully(imagery_directory, tmp_path):
    log_path = tmp_path / "log"
    with run_two_workers(imagery_directory, log_path) as server:
        dataset_url = server.stdout.readline().split()[-1]
        workers = psutil.Process(server.pid).children()
        assert_metrics_include_both_workers(dataset_url, workers)
        assert_killed_workers_are_restarted(dataset_url, workers, imagery_directory)
        assert_shutdown_completes_responses(dataset_url, server)
    records = [record for record in read_log_records(log_path) if record.get("path") == "/datasets/d/tiles/0.npy"]
    assert {record["pid"] for record in records} == {worker.pid for worker in workers}
    outcomes = {(record["status"], record["bytes"], record["level"]) for record in records}
    assert outcomes == {(200, TILE_RESPONSE_BYTES, "info")}
