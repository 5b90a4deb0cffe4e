"""The case that tiles a store on a local Dask cluster."""

import json
import shutil
import time
from functools import partial

from benchmarks.harness.processes import run_module
from benchmarks.harness.rounds import print_comparison, run_rounds
from benchmarks.harness.workload import remove_output

_COPY_COUNT = 3  # of each scene, so that the time to start is a small part


def report_dask(workload, round_count):
    """Compare two Dask workers with two threads."""
    from examples.cluster import run_local_cluster

    source_directory = workload.directory / "links"
    store_path = workload.directory / "tiled"
    workload.link_scenes(source_directory, _COPY_COUNT)

    def measure_rate(*options):
        remove_output(store_path)
        start_time = time.perf_counter()
        summary = json.loads(run_module("geoload", "tile", source_directory, "-o", store_path, "--json", *options))
        return summary["written"] / (time.perf_counter() - start_time)

    with run_local_cluster(2) as cluster:
        measure_by_label = {
            "Two Dask workers": partial(measure_rate, "--scheduler", cluster.address),
            "Two threads": partial(measure_rate, "--workers", 2),
        }
        print_comparison("Tiles per second into a store", run_rounds(measure_by_label, round_count), ["Two threads"])
    shutil.rmtree(store_path)
