"""The case that tiles, opens and updates a store of up to half a million chips."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil

import geoload
from benchmarks.harness.layouts import CHIP_BATCH_SIZE, CLASS_COUNT, write_linked_chips
from benchmarks.harness.processes import call_in_subprocess, read_process_megabytes
from benchmarks.harness.rounds import print_header, print_row
from geoload import TileDataset, TileStream

_ADDED_CHIP_COUNT = 100
_POLL_SECONDS = 0.5


class _TilingResult(NamedTuple):
    decoded_count: int
    seconds: float
    peak_megabytes: float  # the proportional set size of the process and its workers


def report_many_chips(workload, max_chip_count):
    """Print a row for `max_chip_count` chips, and one for a tenth of them."""
    tiling_titles = ("Seconds to tile", "Peak MB", "Chips per file")
    opening_titles = ("Seconds to open", "Seconds to the first batch", "Index MB")
    print_header(
        "Chips", *tiling_titles, *opening_titles, f"Decoded after adding {_ADDED_CHIP_COUNT}", "Seconds to update"
    )
    directory = workload.directory / "many"
    for chip_count in (max_chip_count // 10, max_chip_count):
        write_linked_chips(directory, chip_count)
        first_run = _tile_chips(directory)
        file_count = sum(path.is_file() for path in (directory / "store").rglob("*"))
        openings = [call_in_subprocess(partial(_measure_opening, directory / "store")) for _ in range(3)]
        open_seconds, first_batch_seconds, index_megabytes = np.median(openings, axis=0)
        for index in range(_ADDED_CHIP_COUNT):  # Their names sort evenly among the others.
            name = f"{index * chip_count // _ADDED_CHIP_COUNT}a.tif"
            shutil.copy(directory / "originals/0.tif", directory / f"chips/class{index % CLASS_COUNT}" / name)
        second_run = _tile_chips(directory)
        print_row(
            f"{chip_count:,}",
            f"{first_run.seconds:.0f}",
            f"{first_run.peak_megabytes:,.0f}",
            f"{chip_count / file_count:,.0f}",
            f"{open_seconds:.2f}",
            f"{first_batch_seconds:.2f}",
            f"{index_megabytes:.0f}",
            f"{second_run.decoded_count:,}",
            f"{second_run.seconds:.0f}",
        )
        shutil.rmtree(directory)


def _tile_chips(directory):
    source = directory / "chips/{label}/{scene}.tif"
    command = [sys.executable, "-m", "geoload", "tile", source, "-o", directory / "store", "--json"]
    environment = os.environ | {"GEOLOAD_CACHE": str(directory / "cache")}
    peak_bytes = 0
    start_time = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(job.pid)
                total_bytes = sum(process.memory_full_info().pss for process in [parent, *parent.children()])
                peak_bytes = max(peak_bytes, total_bytes)
            time.sleep(_POLL_SECONDS)
        return _TilingResult(json.load(job.stdout)["written"], time.perf_counter() - start_time, peak_bytes / 1e6)


def _measure_opening(store_path):
    """Return the seconds to open a store, the seconds to its first batch, and the MB that the open store takes."""
    initial_megabytes = read_process_megabytes("RssAnon")
    start_time = time.perf_counter()
    tileset = geoload.open(store_path)
    open_seconds = time.perf_counter() - start_time
    index_megabytes = read_process_megabytes("RssAnon") - initial_megabytes
    next(iter(TileStream(TileDataset(tileset), batch_size=CHIP_BATCH_SIZE, shuffle=True)))
    return open_seconds, time.perf_counter() - start_time, index_megabytes
