"""Forked processes that a trial can kill together with their workers."""

import multiprocessing
import os
import signal
from contextlib import redirect_stdout, suppress
from pathlib import Path

HANG_TIMEOUT_SECONDS = 120
# A fork has its imports already, so a kill interrupts the work and not the start-up.
FORK_CONTEXT = multiprocessing.get_context("fork")


def start_job(function, *arguments):
    """Call `function` in a new process group, without standard output, and return the process."""

    def run_job():
        os.setpgid(0, 0)
        with Path(os.devnull).open("w") as null_file, redirect_stdout(null_file):
            function(*arguments)

    process = FORK_CONTEXT.Process(target=run_job)
    process.start()
    os.setpgid(process.pid, process.pid)  # The parent sets it too, since it may kill before the child has run.
    return process


def kill_job(process, with_workers=True):
    """Send SIGKILL to the job, and return whether it was still running."""
    send_signal = os.killpg if with_workers else os.kill
    with suppress(ProcessLookupError):
        send_signal(process.pid, signal.SIGKILL)
    process.join()
    return process.exitcode == -signal.SIGKILL


def wait_for_success(process):
    """Exit with an error unless the job succeeds within `HANG_TIMEOUT_SECONDS`."""
    process.join(HANG_TIMEOUT_SECONDS)
    if process.exitcode is None:
        kill_job(process)
        raise SystemExit(f"A job did not finish within {HANG_TIMEOUT_SECONDS} s.")
    if process.exitcode != 0:
        raise SystemExit(f"A job exited with status {process.exitcode}.")
