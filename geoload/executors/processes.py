"""An executor of forked processes. Opening a small file holds the GIL, so threads would wait for each other."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from typing import Any

from geoload.errors import GeoloadError
from geoload.executors.executor import Job
from geoload.executors.parent_watchdog import ParentWatchdog
from geoload.executors.threads import map_in_threads

_STDERR_DESCRIPTOR = 2
_worker_job: Job[Any]  # Only worker processes define this.


class ForkExecutor:
    """An `Executor` that forks. Use it only in a process that geoload owns: a user's threads may not survive a fork."""

    def __init__(self, max_workers: int) -> None:
        self._max_workers = max_workers

    def run_job[Result](self, job: Job[Result], items: Sequence[int]) -> Iterator[Result]:
        """Call `job` on one item at a time, and yield the results in order of completion."""
        worker_count = max(1, min(self._max_workers, len(items)))
        with closing(ParentWatchdog()) as watchdog:
            context = multiprocessing.get_context("fork")
            try:
                pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (job, watchdog))
            except OSError:  # The pool's semaphores are files in /dev/shm, which may be full or read-only.
                yield from map_in_threads(job, ([item] for item in items), worker_count)
                return
            try:
                for future in as_completed([pool.submit(_run_job_on_item, item) for item in items]):
                    yield future.result()
            except BrokenProcessPool as error:
                raise GeoloadError(
                    "A worker was killed, perhaps for lack of memory. Run the command again with fewer --workers."
                ) from error
            finally:
                pool.shutdown(cancel_futures=True)


def _initialize_worker(job: Job[Any], watchdog: ParentWatchdog) -> None:
    global _worker_job
    _worker_job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and shuts the pool down.
    # The progress bar's thread may have held the locks of the inherited streams at the fork.
    sys.stderr = os.fdopen(_STDERR_DESCRIPTOR, "w", buffering=1, closefd=False)
    sys.stdout = sys.stderr
    watchdog.start_in_child()


def _run_job_on_item(item: int) -> Any:
    return _worker_job([item])
