"""A process that runs the quick benchmark's cases on one revision of geoload, and the handle that controls it.

The worker imports torch once, and forks for each case, so no case sees the imports or the heap of another.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.cases.quick import CASES
from benchmarks.harness.quick_inputs import QuickInputs
from benchmarks.harness.revisions import REPOSITORY_DIRECTORY

_MEASURE_REQUEST = "measure"
_STOP_REQUEST = "stop"


class CaseWorker:
    """The parent's end of the connection to a worker."""

    def __init__(self, connection, revision_name):
        self._connection = connection
        self._revision_name = revision_name

    def start_case(self, case_name):
        """Start to prepare a case, and return at once. `wait_for_checksum` must follow."""
        self._connection.send(case_name)

    def wait_for_checksum(self):
        """Wait until the case is prepared, and return the checksum of its output, or None if it is unsupported."""
        return self._receive_response()

    def measure_seconds(self):
        """Run one round of the current case, and return its duration."""
        self._connection.send(_MEASURE_REQUEST)
        return self._receive_response()

    def stop_case(self):
        """Wait until the processes of the current case have exited."""
        self._connection.send(_STOP_REQUEST)
        self._receive_response()

    def _receive_response(self):
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise SystemExit(f"The worker for {self._revision_name} failed. Its traceback is above.") from None


@contextmanager
def run_worker(revision, inputs, scratch_directory):
    """Yield a `CaseWorker` for `revision`. Its cache and outputs are in `scratch_directory`, which is then removed."""
    shutil.rmtree(scratch_directory, ignore_errors=True)
    scratch_directory.mkdir(parents=True)
    # The revision supplies geoload, and this repository supplies the cases.
    import_paths = [revision.directory, revision.directory / "service", REPOSITORY_DIRECTORY]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, import_paths)),
        "GEOLOAD_CACHE": str(scratch_directory / "cache"),
    }
    connection, worker_connection = multiprocessing.Pipe()
    with worker_connection:
        descriptor = worker_connection.fileno()
        command = [sys.executable, "-m", __spec__.name, str(descriptor), revision.directory, inputs.directory]
        process = subprocess.Popen(command, cwd=scratch_directory, env=environment, pass_fds=[descriptor])
    try:
        yield CaseWorker(connection, revision.name)
    finally:
        connection.close()
        process.wait()
        shutil.rmtree(scratch_directory)


def _serve_cases(connection, source_directory, inputs):
    import torch  # noqa: F401  (The forks inherit it, so no case times its import.)

    for package in ("geoload", "geoload_service"):
        origin = Path(find_spec(package).origin)
        if not origin.is_relative_to(source_directory):
            raise SystemExit(f"{package} would be imported from {origin}, and not from {source_directory}.")
    while True:
        try:
            case_name = connection.recv()
        except EOFError:
            return
        process = multiprocessing.get_context("fork").Process(target=_run_case, args=(connection, case_name, inputs))
        process.start()
        process.join()
        if process.exitcode != 0:
            raise SystemExit(f"The case {case_name!r} exited with status {process.exitcode}.")
        connection.send(None)


def _run_case(connection, case_name, inputs):
    output_directory = Path(case_name).absolute()
    output_directory.mkdir()
    with CASES[case_name].prepare(inputs, output_directory) as prepared_case:
        connection.send(None if prepared_case is None else prepared_case.checksum)
        while connection.recv() == _MEASURE_REQUEST:
            connection.send(prepared_case.measure_seconds())


if __name__ == "__main__":
    _serve_cases(Connection(int(sys.argv[1])), Path(sys.argv[2]), QuickInputs(Path(sys.argv[3])))
