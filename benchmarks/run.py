"""Compare geoload with its peers, and print a Markdown report. docs/internals/benchmarks.md gives the method."""

import argparse
import os
import platform
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases.affine import report_affine
from benchmarks.cases.commands import report_commands, report_tiling
from benchmarks.cases.dask_tiling import report_dask
from benchmarks.cases.first_epochs import report_band_files, report_chips, report_remote
from benchmarks.cases.gpu import report_gpu
from benchmarks.cases.growth import report_growth
from benchmarks.cases.many_chips import report_many_chips
from benchmarks.cases.object_store import report_s3
from benchmarks.cases.prediction import report_cuda_prediction, report_prediction
from benchmarks.cases.sampling import report_sampling
from benchmarks.cases.service import report_service
from benchmarks.cases.shapes import report_shapes
from benchmarks.cases.streaming import report_codecs, report_cold_page_cache, report_crops, report_tiles
from benchmarks.cases.transforms import report_transforms
from benchmarks.harness.processes import TUNED_ALLOCATOR
from benchmarks.harness.rounds import CORE_COUNT
from benchmarks.harness.workload import create_workload
from benchmarks.peers.copies import write_peer_copies
from examples.synthetic import write_scenes


class Case(NamedTuple):
    """One section of the report."""

    print_report: Callable  # It takes the workload, and the value of `option_name` if there is one.
    option_name: str | None = "rounds"
    needs_peer_copies: bool = False


CASES = {
    "tiles": Case(report_tiles, needs_peer_copies=True),
    "crops": Case(report_crops, needs_peer_copies=True),
    "codecs": Case(report_codecs, needs_peer_copies=True),
    "cold": Case(report_cold_page_cache, needs_peer_copies=True),
    "service": Case(report_service, needs_peer_copies=True),
    "shapes": Case(report_shapes),
    "tiling": Case(report_tiling),
    "commands": Case(report_commands),
    "growth": Case(report_growth, option_name=None),
    "bands": Case(report_band_files),
    "chips": Case(report_chips),
    "remote": Case(report_remote, option_name=None),
    "sampling": Case(report_sampling),
    "affine": Case(report_affine),
    "gpu": Case(report_gpu, option_name=None),
    "transforms": Case(report_transforms),
    "s3": Case(report_s3, needs_peer_copies=True),
    "dask": Case(report_dask),
    "predict": Case(report_prediction, option_name="side"),
    "predict-cuda": Case(report_cuda_prediction, option_name="side"),
    "many": Case(report_many_chips, option_name="chips"),
}
_LIBRARIES = ("torch", "rasterio", "numba", "litdata", "tensorstore", "titiler.core", "torchgeo")


def configure_environment(work_directory):
    """Set the variables that every process of the benchmark inherits."""
    os.environ.update(GEOLOAD_CACHE=str(work_directory / "cache"), LITDATA_DISABLE_VERSION_CHECK="1")
    for name in TUNED_ALLOCATOR:
        os.environ.pop(name, None)
    os.environ.pop("AWS_ACCESS_KEY_ID", None)  # With a key, rasterio would slow the peers by creating AWS sessions.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="a directory or glob of GeoTIFFs (default: generated scenes)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--side", type=int, default=10_980, help="the size of the smaller scene of the case `predict`")
    parser.add_argument("--chips", type=int, default=500_000, help="the larger number of chips of the case `many`")
    arguments = parser.parse_args()
    cases = [CASES[name] for name in arguments.cases]
    with tempfile.TemporaryDirectory(prefix="geoload-bench-") as temp_directory:
        work_directory = Path(temp_directory)
        configure_environment(work_directory)
        source = arguments.source or str(write_scenes(work_directory / "imagery", scene_count=4, size=4096))
        workload = create_workload(source, work_directory)
        if any(case.needs_peer_copies for case in cases):
            write_peer_copies(workload)
        os.sync()
        versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
        print(f"\n{workload.sample_count:,} tiles, {CORE_COUNT} cores, Python {platform.python_version()}, {versions}")
        for case in cases:
            if case.option_name is None:
                case.print_report(workload)
            else:
                case.print_report(workload, getattr(arguments, case.option_name))


if __name__ == "__main__":
    main()
