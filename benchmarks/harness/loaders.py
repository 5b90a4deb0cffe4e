"""The throughput of loaders, each of which runs in a separate process and sleeps between its rounds.

A loader is an iterable over one epoch of float32 image batches.
"""

import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import psutil
import torch

from benchmarks.harness.processes import TUNED_ALLOCATOR, call_in_subprocess, start_subprocess
from benchmarks.harness.rounds import run_rounds
from benchmarks.harness.workload import drop_from_page_cache

_ROUND_SECONDS = 2
_MAX_WARM_UP_SECONDS = 3
_SETTLING_SECONDS = 0.25  # for batches that were prefetched between rounds to be consumed
_MAX_IDLE_CPU_FRACTION = 0.1
_MAX_IDLE_WAIT_SECONDS = 30


class LoaderSpec(NamedTuple):
    """How to create a loader: `factory(workload, **options)`."""

    factory: Callable
    options: dict
    has_tuned_allocator: bool = True

    @property
    def environment(self):
        return TUNED_ALLOCATOR if self.has_tuned_allocator else {}

    def create_loader(self, workload):
        return self.factory(workload, **self.options)


@contextmanager
def run_loader(workload, spec):
    """Start a loader's process, and yield a function that runs one round and returns its samples per second."""
    with start_subprocess(partial(_serve_rounds, workload, spec), spec.environment) as process:

        def measure_round():
            process.stdin.write(b"\n")
            response = process.stdout.readline()
            if not response:
                raise SystemExit(f"The loader {spec.factory.__name__} failed with {spec.options}.")
            return float(response)

        yield measure_round


def tune_loader(workload, factory, candidate_options):
    """Return the `LoaderSpec` with the fastest of `candidate_options`, from one round of each."""

    def measure_options(options):
        with run_loader(workload, LoaderSpec(factory, options)) as measure_round:
            rate = measure_round()
        print(f"  trying {factory.__name__} {options}: {rate:,.0f}", file=sys.stderr)
        return rate

    return LoaderSpec(factory, max(candidate_options, key=measure_options))


def compare_loaders(workload, spec_by_label, round_count):
    """Return the samples per second of each loader in each of the interleaved rounds."""
    with ExitStack() as stack:
        measure_by_label = {
            label: stack.enter_context(run_loader(workload, spec)) for label, spec in spec_by_label.items()
        }
        return run_rounds(measure_by_label, round_count)


def measure_cold_epoch(workload, spec, paths):
    """Return the samples per second of a new process's first epoch, with `paths` evicted from the page cache."""
    return call_in_subprocess(partial(_run_cold_epoch, workload, spec, paths), spec.environment)


def _run_cold_epoch(workload, spec, paths):
    loader = spec.create_loader(workload)
    drop_from_page_cache(paths)
    start_time = time.perf_counter()
    return sum(map(len, loader)) / (time.perf_counter() - start_time)


def _serve_rounds(workload, spec):
    """Print the rate of one round for each line of input. A round includes the start of each epoch that it spans."""
    batches = repeat_epochs(spec.create_loader(workload))
    for round_index, _ in enumerate(sys.stdin.buffer):
        if round_index == 0:
            _check_batch(next(batches), workload)
            _measure_rate(batches, _MAX_WARM_UP_SECONDS, max_sample_count=workload.sample_count)
        _measure_rate(batches, _SETTLING_SECONDS)
        rate = _measure_rate(batches, _ROUND_SECONDS)
        _wait_until_idle()
        print(rate, flush=True)


def _wait_until_idle():
    """Wait for the loader's prefetching to end. A slow loader's workers would otherwise run in the next one's round."""
    for _ in range(round(_MAX_IDLE_WAIT_SECONDS / _SETTLING_SECONDS)):
        start_cpu_seconds = _read_cpu_seconds()
        time.sleep(_SETTLING_SECONDS)
        if _read_cpu_seconds() - start_cpu_seconds < _MAX_IDLE_CPU_FRACTION * _SETTLING_SECONDS:
            return


def _read_cpu_seconds():
    """Return the processor time of this process and of its running descendants."""
    cpu_seconds = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            cpu_times = child.cpu_times()
            cpu_seconds += cpu_times.user + cpu_times.system
    return cpu_seconds


def repeat_epochs(loader):
    """Yield the batches of `loader` endlessly."""
    while True:
        yield from loader


def _check_batch(batch, workload):
    if batch.dtype != torch.float32 or batch.shape[1:] != workload.sample_shape:
        raise SystemExit(
            f"A loader delivers {batch.dtype} {tuple(batch.shape)}, and not float32 samples of {workload.sample_shape}."
        )


def _measure_rate(batches, seconds, max_sample_count=math.inf):
    start_time = time.perf_counter()
    sample_count = 0
    while (elapsed_seconds := time.perf_counter() - start_time) < seconds and sample_count < max_sample_count:
        sample_count += len(next(batches))
    return sample_count / elapsed_seconds
