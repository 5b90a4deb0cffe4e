"""Running subprocesses, and waiting for conditions."""

import os
import subprocess
import sys
import time

_PROCESS_TIMEOUT_SECONDS = 120
_WAIT_TIMEOUT_SECONDS = 60


def run_cli(*arguments, **options):
    """Run a `geoload` command in a subprocess, and return its `CompletedProcess`."""
    command = [sys.executable, "-m", "geoload", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=_PROCESS_TIMEOUT_SECONDS, **options)


def run_python(code, *arguments, **environment):
    """Run `code` in a new interpreter, assert that it succeeds, and return its standard output."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=_PROCESS_TIMEOUT_SECONDS, env=os.environ | environment
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def wait_until(condition):
    deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
