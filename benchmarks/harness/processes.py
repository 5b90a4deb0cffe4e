"""Ways to run a measurement in a new Python process, so that no other has affected its heap or imports.

As a program, this module calls the function that is pickled on its standard input, and prints the result as JSON.
"""

import json
import os
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path

# Peers run with these settings. Page faults on new batches would otherwise take most of their time.
TUNED_ALLOCATOR = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_THRESHOLD_": str(8 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(8 << 30),
}


def run_module(*arguments, environment=None, standard_input=None):
    """Run `python -m ARGUMENTS` with `environment` added to this one, and return the last line of its output."""
    command = [sys.executable, "-m", *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | (environment or {}), input=standard_input, capture_output=True)
    if result.returncode != 0:
        raise SystemExit(f"`{' '.join(command)}` exited with status {result.returncode}:\n{result.stderr.decode()}")
    return result.stdout.decode().splitlines()[-1]


def time_module(*arguments, environment=None):
    """Return the seconds that the whole process `python -m ARGUMENTS` takes."""
    start_time = time.perf_counter()
    run_module(*arguments, environment=environment)
    return time.perf_counter() - start_time


def call_in_subprocess(function, environment=None):
    """Return the JSON result of a picklable `function` without arguments, such as a `partial`, from a new process."""
    return json.loads(run_module(__spec__.name, environment=environment, standard_input=pickle.dumps(function)))


def start_subprocess(function, environment):
    """Start `function` as `call_in_subprocess` does, and return the process with unbuffered pipes to and from it."""
    command = [sys.executable, "-m", __spec__.name]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, env=os.environ | environment, stdin=pipe, stdout=pipe, bufsize=0)
    process.stdin.write(pickle.dumps(function))
    return process


def read_process_megabytes(*field_names):
    """Return the sum of some memory fields of this process's /proc status file, in MB."""
    status = Path("/proc/self/status").read_text()
    return sum(int(re.search(rf"{name}:\s+(\d+)", status)[1]) for name in field_names) * 1024 / 1e6


def main():
    result = pickle.load(sys.stdin.buffer)()
    if result is not None:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
