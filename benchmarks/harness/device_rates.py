"""The throughput of work on a device, and tables that print each figure as soon as it is measured."""

import gc
import time
import traceback
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import torch

from benchmarks.harness.loaders import repeat_epochs
from benchmarks.harness.rounds import compute_medians, print_header, print_row, run_rounds

_SETTLING_BATCH_COUNT = 4  # Batches that were prefetched before a round are consumed untimed.


@dataclass(frozen=True, kw_only=True)
class DeviceSettings:
    """How the GPU case measures."""

    device: str = "cuda"
    round_seconds: float = 1
    large_batch_size: int = 256
    warm_up_sample_count: int = 8192  # These crops touch nearly every tile, so they fill `device_cache`.

    @property
    def is_cuda(self):
        return torch.device(self.device).type == "cuda"

    def synchronize(self):
        if self.is_cuda:
            torch.cuda.synchronize(self.device)


def measure_rates(settings, loader_by_label, consume_batch=None, round_count=1):
    """Return the median samples per second of each loader of dicts with `image`, from interleaved rounds.

    Each loader has one iteration for all rounds, because leaving a loop frees a stream's `device_cache`.
    """
    with ExitStack() as stack:
        measure_by_label = {}
        for label, loader in loader_by_label.items():
            batches = stack.enter_context(closing(repeat_epochs(loader)))
            sample_count = 0
            while sample_count < settings.warm_up_sample_count:
                sample_count += len(next(batches)["image"])
            measure_by_label[label] = partial(_measure_round, settings, batches, consume_batch)
        rates_by_label = run_rounds(measure_by_label, round_count)
    return compute_medians(rates_by_label)


def _measure_round(settings, batches, consume_batch):
    """Return the samples per second of one round, which ends when the device has finished its work."""

    def consume_next_batch():
        batch = next(batches)
        if consume_batch is not None:
            consume_batch(batch)
        return len(batch["image"])

    for _ in range(_SETTLING_BATCH_COUNT):
        consume_next_batch()
    settings.synchronize()
    start_time = time.perf_counter()
    sample_count = 0
    while time.perf_counter() - start_time < settings.round_seconds:
        sample_count += consume_next_batch()
    settings.synchronize()
    return sample_count / (time.perf_counter() - start_time)


class RateTable:
    """A Markdown table whose ratios are to the fastest of its baselines. A row that fails does not stop the others."""

    def __init__(self, settings, title, baseline_name):
        self._settings = settings
        self._baseline_rates = []
        self.has_failed = False
        print_header(title, "Rate", f"Ratio to {baseline_name}")

    def measure_baseline(self, label, create_loader):
        """Print the rate of `create_loader()`. All baselines must precede the other rows."""
        rate = self._measure_loader(label, create_loader)
        if rate is not None:
            self._baseline_rates.append(rate)
            print_row(label, f"{rate:,.0f}", "")

    def measure_row(self, label, create_loader):
        """Print the rate of `create_loader()`, and its ratio to the fastest baseline."""
        rate = self._measure_loader(label, create_loader)
        if rate is not None:
            print_row(label, f"{rate:,.0f}", f"{rate / max(self._baseline_rates):.2f}" if self._baseline_rates else "")

    def _measure_loader(self, label, create_loader):
        gc.collect()  # This frees the device memory and the workers of the previous row.
        try:
            return measure_rates(self._settings, {label: create_loader()})[label]
        except Exception as error:
            traceback.print_exc(limit=-4)
            print_row(label, f"failed with {type(error).__name__}", "")
            self.has_failed = True
            return None
