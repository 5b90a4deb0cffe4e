"""Building packs in a new interpreter that forks workers, since the user's process may be unsafe to fork."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from multiprocessing import parent_process
from pathlib import Path

from geoload.cache.pack_cache import PackCache
from geoload.errors import GeoloadError
from geoload.utils.resources import count_usable_cores

_MAX_PROCESS_COUNT = 8  # Each rank of a training job may start this many.
_BUILT_PREFIX = "built "
_subprocess_lock = threading.Lock()


def build_in_subprocess(packs: PackCache, pack_indices: list[int]) -> Generator[int, None, None]:
    """Build packs in a subprocess, and yield the index of each completed one.

    Errors are not reported: the caller builds the remaining packs on threads, which raises the error there.
    """
    if not _can_use_subprocess() or not _subprocess_lock.acquire(blocking=False):
        return
    try:
        with suppress(OSError), _start_subprocess() as process:
            assert process.stdin and process.stdout
            try:
                pickle.dump((packs, pack_indices), process.stdin)
                process.stdin.close()
                prefix = _BUILT_PREFIX.encode()
                yield from (int(line.removeprefix(prefix)) for line in process.stdout if line.startswith(prefix))
            finally:
                process.kill()
    finally:
        _subprocess_lock.release()


def _can_use_subprocess() -> bool:
    """Return False in a program that embeds Python, and in a worker, which is one of several processes already."""
    is_python = Path(sys.executable or "").name.startswith("python")
    return is_python and parent_process() is None and count_usable_cores() > 1


def _start_subprocess() -> "subprocess.Popen[bytes]":
    """Run this module with stderr discarded, since the caller's warning filters and handlers do not apply there."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    )


def _build_requested_packs() -> None:
    """Build the packs that are pickled on stdin, and print one line for each completed one."""
    from geoload.executors.processes import ForkExecutor

    for signal_number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(signal_number, signal.SIG_DFL)  # Exit without a traceback.
    packs, pack_indices = pickle.load(sys.stdin.buffer)
    with suppress(GeoloadError):
        executor = ForkExecutor(min(count_usable_cores(), _MAX_PROCESS_COUNT))
        for built_indices in executor.run_job(partial(packs.run_build_task, 1), pack_indices):
            for pack_index in built_indices:
                print(f"{_BUILT_PREFIX}{pack_index}", flush=True)


if __name__ == "__main__":
    _build_requested_packs()
