"""A Dask scheduler and its workers as processes on loopback, for tests and benchmarks."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from distributed import Client

from examples.serving import find_free_port

_TIMEOUT_SECONDS = 60


class LocalCluster(NamedTuple):
    """The scheduler's address, and the processes of a running cluster."""

    address: str
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]


@contextmanager
def run_local_cluster(worker_count: int) -> Iterator[LocalCluster]:
    """Yield a cluster once its single-threaded workers have connected, and kill its processes on exit."""
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with ExitStack() as stack:
        temp_directory = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

        def start_dask(*arguments: str) -> subprocess.Popen:
            dashboard_options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *dashboard_options]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        scheduler = start_dask("scheduler", "--host", address)
        worker_options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--local-directory", temp_directory]
        workers = [start_dask("worker", address, *worker_options) for _ in range(worker_count)]
        with Client(address, timeout=_TIMEOUT_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(worker_count, timeout=_TIMEOUT_SECONDS)
        yield LocalCluster(address, scheduler, workers)
