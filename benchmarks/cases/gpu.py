"""Feed labeled random crops to a CUDA device, and compare with the limits of the hardware and with peers.

As a program, it generates its imagery and needs none of the other cases' peers. Each part runs in a new process, so a
CUDA error or a timeout in one does not affect the others. The exit status is 1 if any part failed.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import geoload
from benchmarks.cases.gpu_parts import PARTS
from benchmarks.harness.device_rates import DeviceSettings
from benchmarks.harness.labeled_scenes import BAND_COUNT, PATTERN_SIZE, SCENE_SIZE, write_labeled_scenes
from benchmarks.harness.rounds import CORE_COUNT
from benchmarks.harness.workload import remove_output

_PART_TIMEOUT_SECONDS = 90
_PRELOADED_MODULES = ["benchmarks.cases.gpu_parts", "geoload.training.stream", "torchvision.models"]


def report_gpu(workload):
    """Run all parts on scenes that repeat the workload's pixels."""
    if not torch.cuda.is_available():
        print("\nThere is no CUDA device, so the GPU case is skipped.")
        return
    output_directory = workload.directory / "gpu"
    labeled_workload = _prepare_workload(workload.read_square(PATTERN_SIZE), output_directory, SCENE_SIZE)
    run_parts(labeled_workload, DeviceSettings(), list(PARTS), _PART_TIMEOUT_SECONDS)
    remove_output(output_directory)


def run_parts(workload, settings, part_names, timeout_seconds):
    """Run each part in a new process, which prints its tables, and return the names of those that failed."""
    context = multiprocessing.get_context("forkserver")  # The server imports torch once, and never initializes CUDA.
    context.set_forkserver_preload(_PRELOADED_MODULES)
    device_name = torch.cuda.get_device_name(settings.device) if settings.is_cuda else "the CPU"
    print(f"\nThe device is {device_name}, with {CORE_COUNT} cores and torch {torch.__version__}.", flush=True)
    failed_names = []
    for name in part_names:
        start_time = time.perf_counter()
        process = context.Process(target=_run_part, args=(name, workload, settings))
        process.start()
        process.join(timeout_seconds)
        if process.exitcode is None:
            process.kill()
            process.join()
            print(f"\nThe part {name} exceeded its timeout of {timeout_seconds:g} s.", flush=True)
        elif process.exitcode:
            print(f"\nThe part {name} exited with status {process.exitcode}.", flush=True)
        if process.exitcode:
            failed_names.append(name)
        print(f"  {name} took {time.perf_counter() - start_time:.0f} s", file=sys.stderr, flush=True)
    return failed_names


def _run_part(name, workload, settings):
    has_failed = PARTS[name](workload, settings)
    sys.exit(int(has_failed))


def _prepare_workload(pattern, output_directory, scene_size):
    """Write the labeled scenes, read all of their tiles into geoload's cache, and return their workload."""
    workload = write_labeled_scenes(pattern, output_directory, scene_size)
    for _ in geoload.TileStream(geoload.TileDataset(workload.source), batch_size=workload.batch_size, pin_memory=False):
        pass
    return workload


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cases.gpu", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help="%(choices)s")
    parser.add_argument("--device", default="cuda", help="the device (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=1, help="the duration of a round (default: %(default)s)")
    parser.add_argument("--timeout", type=float, default=_PART_TIMEOUT_SECONDS, help="the most seconds for one part")
    parser.add_argument("--scene-size", type=int, default=SCENE_SIZE, help="the side of each of the four scenes, in px")
    arguments = parser.parse_args()
    settings = DeviceSettings(device=arguments.device, round_seconds=arguments.seconds)
    if settings.is_cuda and not torch.cuda.is_available():
        parser.error(f"--device is {arguments.device}, and torch finds no CUDA device.")
    with tempfile.TemporaryDirectory(prefix="geoload-gpu-") as temp_directory:
        start_time = time.perf_counter()
        os.environ["GEOLOAD_CACHE"] = str(Path(temp_directory, "cache"))
        pattern = np.random.default_rng(0).integers(300, 4000, (BAND_COUNT, PATTERN_SIZE, PATTERN_SIZE), np.uint16)
        workload = _prepare_workload(pattern, Path(temp_directory), arguments.scene_size)
        print(f"  the imagery took {time.perf_counter() - start_time:.0f} s", file=sys.stderr, flush=True)
        failed_names = run_parts(workload, settings, arguments.parts, arguments.timeout)
    if failed_names:
        raise SystemExit(f"These parts failed: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
