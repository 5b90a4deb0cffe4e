"""Load a local server with many clients, check every response, and monitor its memory, descriptors and `/healthz`."""

import argparse
import http.client
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil

import geoload
from benchmarks.trials.jobs import FORK_CONTEXT
from benchmarks.trials.reference import ReferenceImagery
from examples.serving import run_service
from geoload.model.windows import Windows
from geoload.utils.resources import count_usable_cores

WINDOW_SIZE = 256
BATCH_SIZE = 16
SHORT_RUN_SECONDS = 4
_HEALTH_INTERVAL_SECONDS = 0.02


@dataclass
class LoadResult:
    """The measurements of one run. The server's resources are sampled once a second."""

    crops_per_second: float = 0
    health_seconds: list[float] = field(default_factory=list)
    server_megabytes: list[float] = field(default_factory=list)
    descriptor_counts: list[int] = field(default_factory=list)


class Clients:
    """Clients that read and check random crops. They are threads, in one process for each core."""

    def __init__(self, reference, url, client_count, seed):
        self._reference = reference
        self._url = url
        self._seed = seed
        self.crop_counts = FORK_CONTEXT.RawArray("q", client_count)
        self.should_stop = FORK_CONTEXT.RawValue("q")
        process_count = min(count_usable_cores(), client_count)
        self._processes = [
            FORK_CONTEXT.Process(target=self._run_threads, args=(range(index, client_count, process_count),))
            for index in range(process_count)
        ]

    def start_clients(self):
        """Return once each client has received a batch, or one has failed."""
        for process in self._processes:
            process.start()
        while not all(self.crop_counts) and not self.should_stop.value:
            time.sleep(0.01)

    def stop_clients(self):
        """Wait for all clients to end, and exit with an error if one has failed."""
        self.should_stop.value = 1
        for process in self._processes:
            process.join()
        if any(process.exitcode != 0 for process in self._processes):
            raise SystemExit("A client failed.")

    def _run_threads(self, client_indices):
        with ThreadPoolExecutor(len(client_indices)) as executor:
            list(executor.map(self._run_client, client_indices))

    def _run_client(self, client_index):
        """Read until told to stop. Each client has one connection and no retries, so any error fails the trial."""
        try:
            generator = np.random.default_rng([self._seed, client_index])
            backend = geoload.open(self._url, retry_seconds=0).get_backend()
            while not self.should_stop.value:
                self._check_batch(backend, generator)
                self.crop_counts[client_index] += BATCH_SIZE
        finally:
            self.should_stop.value = 1

    def _check_batch(self, backend, generator):
        band_indices = backend.layer.get_band_indices(None)
        locations = np.array([self._reference.sample_location(generator, WINDOW_SIZE) for _ in range(BATCH_SIZE)])
        windows = Windows(locations, (WINDOW_SIZE, WINDOW_SIZE))
        for window_slice, addresses in backend.source.locate_tiles(windows, band_indices):
            received_locations = locations[window_slice].tolist()
            values = np.empty((len(received_locations), len(band_indices), WINDOW_SIZE, WINDOW_SIZE), backend.dtype)
            addresses.copy_into(values)
            for actual, (scene_index, row, column) in zip(values, received_locations, strict=True):
                scene_pixels = self._reference.pixels[scene_index].data
                expected = scene_pixels[:, row : row + WINDOW_SIZE, column : column + WINDOW_SIZE]
                if not np.array_equal(actual, expected, equal_nan=actual.dtype.kind == "f"):
                    raise SystemExit(f"Wrong pixels in scene {scene_index} at row {row}, column {column}.")


def measure_load(reference, url, client_count, seconds, seed):
    """Run `client_count` clients for `seconds`, and return a `LoadResult`."""
    server_processes = psutil.Process().children(recursive=True)  # The clients have not started yet.
    clients = Clients(reference, url, client_count, seed)
    clients.start_clients()
    result = LoadResult()
    start_time = time.monotonic()
    initial_crop_count = sum(clients.crop_counts)
    try:
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
            while (elapsed_seconds := time.monotonic() - start_time) < seconds and not clients.should_stop.value:
                result.health_seconds.append(_time_health_check(connection))
                if len(result.server_megabytes) < elapsed_seconds:
                    result.server_megabytes.append(sum(map(_get_private_bytes, server_processes)) / 1e6)
                    result.descriptor_counts.append(sum(process.num_fds() for process in server_processes))
                time.sleep(_HEALTH_INTERVAL_SECONDS)
        result.crops_per_second = (sum(clients.crop_counts) - initial_crop_count) / (time.monotonic() - start_time)
    finally:
        clients.stop_clients()
    return result


def _time_health_check(connection):
    start_time = time.monotonic()
    connection.request("GET", "/healthz")
    body = connection.getresponse().read()
    if body != b'{"status":"ok"}':
        raise SystemExit(f"/healthz returned {body!r}.")
    return time.monotonic() - start_time


def _get_private_bytes(process):
    memory = process.memory_info()
    return memory.rss - memory.shared


def print_report(rate_by_label, long_run):
    """Print the throughput of each run, and the server's resources and latency during `long_run`."""
    best_rate = max(rate_by_label.values())
    print("| Clients | Checked crops per second | Fraction of the best |\n| --- | --- | --- |")
    for label, rate in rate_by_label.items():
        print(f"| {label} | {rate:,.0f} | {rate / best_rate:.0%} |")
    print("\n| Fifth of the long run | Server's MB, median | Descriptors, maximum |\n| --- | --- | --- |")
    period_count = min(5, len(long_run.server_megabytes))
    megabytes = np.array_split(long_run.server_megabytes, period_count)
    descriptor_counts = np.array_split(long_run.descriptor_counts, period_count)
    for index in range(period_count):
        print(f"| {index + 1} | {np.median(megabytes[index]):,.0f} | {descriptor_counts[index].max()} |")
    median_ms, p99_ms, max_ms = 1000 * np.percentile(long_run.health_seconds, [50, 99, 100])
    print(
        f"\nNo error and no wrong response. Of {len(long_run.health_seconds):,} `/healthz` requests, the median took "
        f"{median_ms:.0f} ms, the 99th percentile {p99_ms:.0f} ms and the slowest {max_ms:.0f} ms."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="a directory of GeoTIFFs that fit in memory (default: generated)")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--workers", type=int, default=count_usable_cores(), help="the server's processes")
    parser.add_argument("--rounds", type=int, default=3, help="runs of 4 s with 1, 2, 4, ... clients")
    parser.add_argument("--side", type=int, default=4096, help="the height and width of generated scenes")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rates_by_client_count = {}
    with tempfile.TemporaryDirectory(prefix="geoload-soak-") as temp_directory:
        os.environ["GEOLOAD_CACHE"] = temp_directory
        reference = ReferenceImagery(arguments.source, Path(temp_directory), arguments.side)
        with run_service(reference.source, "--workers", arguments.workers) as url:
            client_counts = [2**exponent for exponent in range(arguments.clients.bit_length())]
            for client_count in client_counts * arguments.rounds:
                result = measure_load(reference, url, client_count, SHORT_RUN_SECONDS, arguments.seed)
                rates_by_client_count.setdefault(client_count, []).append(result.crops_per_second)
            long_run = measure_load(reference, url, arguments.clients, arguments.seconds, arguments.seed)
    rate_by_label = {count: statistics.median(rates) for count, rates in rates_by_client_count.items()}
    rate_by_label[f"{arguments.clients}, for {arguments.seconds:g} s"] = long_run.crops_per_second
    print_report(rate_by_label, long_run)


if __name__ == "__main__":
    main()
