"""The case that shows how time and memory grow with ten times the data. It needs Linux."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import zarr  # noqa: F401  (The memory of imports is not counted.)

from benchmarks.harness.processes import call_in_subprocess, read_process_megabytes
from benchmarks.harness.rounds import print_header, print_row
from benchmarks.harness.workload import BATCH_SIZE, TILE_SIZE, remove_output
from geoload import TileDataset, TileStream
from geoload import open as open_tileset
from geoload.tileset.export.store_writer import write_store

_PRIVATE_MEMORY_FIELDS = ("RssAnon", "RssShmem", "VmPTE")  # They exclude mapped files.
_POLL_SECONDS = 0.005


def report_growth(workload):
    """Run each job once on the scenes, and once on ten links to each."""
    scratch_directory = workload.directory / "scratch"
    source_directory = scratch_directory / "links"
    store_path = scratch_directory / "store"
    job_by_label = {
        "`geoload tile -o`": partial(_tile_source, source_directory, store_path),
        "An epoch, empty cache": partial(_stream_epoch, source_directory),
        "An epoch, full cache": partial(_stream_epoch, source_directory),
    }
    cells_by_label = {label: [] for label in job_by_label}
    for copy_count in (1, 10):
        remove_output(scratch_directory)
        workload.link_scenes(source_directory, copy_count)
        for label, job in job_by_label.items():
            environment = {"GEOLOAD_CACHE": str(scratch_directory)}
            seconds, peak_megabytes = call_in_subprocess(partial(_measure_job, job), environment)
            cells_by_label[label] += [f"{seconds:.1f}", f"{peak_megabytes:,.0f}"]
            shutil.rmtree(store_path, ignore_errors=True)
            os.sync()
    remove_output(scratch_directory)
    print_header("Job", "Seconds", "Peak MB", "Seconds, ten times the data", "Peak MB, ten times the data")
    for label, cells in cells_by_label.items():
        print_row(label, *cells)


def _measure_job(job):
    """Return the seconds of `job`, and the peak of the private memory that it adds, in MB."""
    initial_megabytes = read_process_megabytes(*_PRIVATE_MEMORY_FIELDS)
    peak_megabytes = initial_megabytes
    start_time = time.perf_counter()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(job)
        while not future.done():
            peak_megabytes = max(peak_megabytes, read_process_megabytes(*_PRIVATE_MEMORY_FIELDS))
            time.sleep(_POLL_SECONDS)
        future.result()
    return time.perf_counter() - start_time, peak_megabytes - initial_megabytes


def _tile_source(source, store_path):
    write_store(open_tileset(source), store_path)


def _stream_epoch(source):
    for _ in TileStream(TileDataset(source, size=TILE_SIZE), batch_size=BATCH_SIZE, shuffle=True):
        pass
