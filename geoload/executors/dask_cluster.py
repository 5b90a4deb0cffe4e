"""An executor that runs the parts of one job on a Dask cluster."""

import logging
import pickle
import socket
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from importlib.metadata import version
from typing import Any, NamedTuple

from geoload.errors import ArgumentError, GeoloadError, GeoloadWarning
from geoload.executors.executor import Job
from geoload.utils.arithmetic import ceil_div
from geoload.utils.extras import require_extra

_MIN_TASKS_PER_THREAD = 2
_RESUME_HINT = "Run the same command again to resume."
_latest_job_by_key: dict[str, Job[object]] = {}  # A worker keeps the latest job, so that it unpickles it once.


class _TaskOutcome(NamedTuple):
    """A task's result, or the message of its `GeoloadError`, whose class Dask would not preserve."""

    result: Any = None
    error_message: str = ""


class DaskExecutor:
    """An `Executor` on the Dask scheduler at `address`.

    Each task writes complete files, so a lost worker or scheduler costs only the running tasks. The default
    `max_items_per_task` keeps a task cheap to repeat, while few blocks of a source file fall into two tasks.
    """

    def __init__(self, address: str, *, connect_timeout_seconds: float = 5, max_items_per_task: int = 16) -> None:
        with require_extra("dask", "--scheduler"):
            from distributed import Client
        for logger_name in ("distributed", "tornado", "asyncio"):  # They log tracebacks of the errors raised here.
            logging.getLogger(logger_name).setLevel(logging.CRITICAL)
        self._address = address
        self._max_items_per_task = max_items_per_task
        try:
            self._client: Any = Client(address, timeout=connect_timeout_seconds, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ArgumentError(
                f"{address}: no Dask scheduler responds at this address. Start one with `dask scheduler`, and pass its "
                "address, as in tcp://HOST:8786.",
                path=address,
            ) from error

    def close(self) -> None:
        self._client.close()

    def run_job[Result](self, job: Job[Result], items: Sequence[int]) -> Iterator[Result]:
        """Call `job` on runs of consecutive items, and yield the results in order of completion."""
        from distributed import KilledWorker, as_completed
        from distributed.comm import CommClosedError

        try:
            futures = self._submit_tasks(job, items)
            for future in as_completed(futures, loop=self._client.loop):
                outcome: _TaskOutcome = future.result()
                if outcome.error_message:
                    raise GeoloadError(outcome.error_message)
                yield outcome.result
        except KilledWorker as error:
            message = f"several workers died while running one task. Give each more memory. {_RESUME_HINT}"
            raise self._create_error(message) from error
        except (CancelledError, ConnectionError, TimeoutError, CommClosedError) as error:
            raise self._create_error(f"the connection to the scheduler was lost. {_RESUME_HINT}") from error
        except ModuleNotFoundError as error:
            raise self._create_error(f"a worker lacks the package {error.name}. Install it on all workers.") from error

    def _submit_tasks(self, job: Job[object], items: Sequence[int]) -> list[Any]:
        """Return the futures of the tasks that together process `items`."""
        thread_count = sum(self._client.nthreads().values())
        if not thread_count:
            warnings.warn(f"{self._address}: has no worker yet. Waiting for `dask worker`.", GeoloadWarning, 1)
        items_per_task = ceil_div(len(items), _MIN_TASKS_PER_THREAD * max(thread_count, 1))
        items_per_task = max(1, min(items_per_task, self._max_items_per_task))
        job_key = f"geoload-{uuid.uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # The scheduler keeps a task's arguments, whereas scattered data would be lost with its workers.
            pickled_job = self._client.submit(bytes, pickle.dumps(job), key=job_key)
        client_version = version("geoload")
        futures = []
        for start in range(0, len(items), items_per_task):
            task_items = list(items[start : start + items_per_task])
            future = self._client.submit(
                _run_task, job_key, pickled_job, client_version, task_items, key=(job_key, start)
            )
            futures.append(future)
        return futures

    def _create_error(self, message: str) -> GeoloadError:
        return GeoloadError(f"{self._address}: {message}", path=self._address)


def _run_task(job_key: str, pickled_job: bytes, client_version: str, items: list[int]) -> _TaskOutcome:
    """Run one task on a worker."""
    try:
        worker_version = version("geoload")
        if client_version != worker_version:
            raise GeoloadError(
                f"The worker has geoload {worker_version} and the client has {client_version}. "
                "Install the same version on all machines."
            )
        job = _latest_job_by_key.get(job_key)
        if job is None:
            _latest_job_by_key.clear()
            job = _latest_job_by_key.setdefault(job_key, pickle.loads(pickled_job))
        return _TaskOutcome(result=job(items))
    except GeoloadError as error:
        return _TaskOutcome(
            error_message=f"{error} This occurred on the worker {socket.gethostname()}. Each worker needs the same "
            "files at the same paths, and its own credentials for S3."
        )
