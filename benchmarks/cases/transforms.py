"""The case that shows how the rate of a user's `transform` grows with the number of cores."""

import os
import time
from functools import partial
from itertools import islice

import numpy as np
import torch

import geoload
from benchmarks.harness.layouts import ensure_sentinel_2_files
from benchmarks.harness.processes import call_in_subprocess
from benchmarks.harness.rounds import CORE_COUNT, compute_medians, print_header, print_row, run_rounds
from benchmarks.harness.workload import BATCH_SIZE, CROPS_PER_EPOCH, TILE_SIZE

_SAMPLE_COUNT_BY_SIZE = {TILE_SIZE: CROPS_PER_EPOCH, 64: 4 * CROPS_PER_EPOCH}  # These are for each pair of cores.
_WARM_UP_BATCH_COUNT = 4
_PATCH_SIZE = 8


def create_scale_jitter(size):
    from torchvision.transforms import v2

    return [v2.RandomResize(size // 2, 2 * size), v2.RandomCrop(size, pad_if_needed=True)]


def create_patch_shift(size):
    """Return a function that adds a random value to each patch, in a Python loop that holds the GIL."""

    def shift_patches(sample):
        image = sample["image"].numpy().copy()
        for row in range(0, size, _PATCH_SIZE):
            for column in range(0, size, _PATCH_SIZE):
                image[:, row : row + _PATCH_SIZE, column : column + _PATCH_SIZE] += np.random.normal()
        return sample | {"image": torch.from_numpy(image)}

    return shift_patches


_FACTORY_BY_LABEL = {"torchvision v2 scale jitter": create_scale_jitter, "Python and NumPy loop": create_patch_shift}


def report_transforms(workload, round_count):
    """Compare whole epochs of labeled crops on one core and on all cores, including the start of the workers."""
    ensure_sentinel_2_files(workload)
    print_header("Transformed crops per second", "Size", "1 core", f"{CORE_COUNT} cores", "Fraction of linear")
    for label in _FACTORY_BY_LABEL:
        for size in _SAMPLE_COUNT_BY_SIZE:
            measure = partial(measure_rate, workload.directory / "labeled.yaml", label, size)
            measure_by_count = {
                count: partial(call_in_subprocess, partial(measure, count)) for count in (1, CORE_COUNT)
            }
            rates = compute_medians(run_rounds(measure_by_count, round_count))
            fraction = rates[CORE_COUNT] / (CORE_COUNT * rates[1])
            print_row(label, size, f"{rates[1]:,.0f}", f"{rates[CORE_COUNT]:,.0f}", f"{fraction:.0%}")


def measure_rate(source, label, size, core_count):
    """Restrict this process to `core_count` cores, and return the samples per second of an epoch with a warm cache."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    torch.set_num_threads(core_count)
    sampler = geoload.RandomCrops(_SAMPLE_COUNT_BY_SIZE[size] * core_count // 2)
    for _ in geoload.TileStream(geoload.TileDataset(source, size=TILE_SIZE), batch_size=BATCH_SIZE):
        pass
    dataset = geoload.TileDataset(source, size=size, sampler=sampler, transform=_FACTORY_BY_LABEL[label](size))
    stream = geoload.TileStream(dataset, batch_size=BATCH_SIZE, shuffle=True)
    for _ in islice(stream, _WARM_UP_BATCH_COUNT):  # This imports modules, and fills the pool of batch memory.
        pass
    start_time = time.perf_counter()
    sample_count = sum(len(batch["image"]) for batch in stream)
    return sample_count / (time.perf_counter() - start_time)
