"""The cases that time whole processes: tiling, the other commands, and the start of training."""

import shutil
import time
from functools import partial

from benchmarks.cases.quick import read_first_batch
from benchmarks.harness.layouts import write_band_files, write_striped_scenes
from benchmarks.harness.processes import TUNED_ALLOCATOR, call_in_subprocess, run_module, time_module
from benchmarks.harness.rounds import print_comparison, run_rounds
from benchmarks.harness.workload import TILE_SIZE, remove_output

_GDAL_LABEL = "GDAL decoding alone"
_LABEL_BY_DECODING_MODE = {
    "write": "GDAL decoding, and writing the bytes",
    "libraries": "The same as a whole process, with geoload's libraries",
    "gdal": _GDAL_LABEL,
}
_WHOLE_PROCESS_MODES = ("litdata", "libraries")  # They are timed with their imports, as geoload is.


def report_tiling(workload, round_count):
    """Compare `geoload tile` with decoding alone, on the scenes and on two other layouts of them."""
    paths = workload.scene_paths
    scratch_directory = workload.directory / "scratch"
    time_tile = partial(_time_cold_command, scratch_directory, "tile")
    measure_by_label = {
        "`geoload tile`": partial(time_tile, *paths),
        "`geoload tile -o`": partial(time_tile, *paths, "-o", scratch_directory / "store"),
        "`litdata.optimize`": _tune_decoding(scratch_directory, "litdata", paths),
        **_tune_decoding_modes(scratch_directory, paths),
        "`geoload tile`, after 10 s idle": partial(time_tile, *paths, idle_seconds=10),
    }
    print_comparison("Seconds to tile", run_rounds(measure_by_label, round_count), [_GDAL_LABEL], decimals=2)

    layouts = [("strips", write_striped_scenes, "*.tif"), ("band files", write_band_files, "{scene}_{band}.tif")]
    for name, write_layout, template in layouts:
        layout_directory = workload.directory / name
        write_layout(workload, layout_directory)
        measure_by_label = {
            "`geoload tile`": partial(time_tile, layout_directory / template),
            **_tune_decoding_modes(scratch_directory, sorted(layout_directory.iterdir())),
        }
        results = run_rounds(measure_by_label, round_count)
        print_comparison(f"Seconds to tile {name}", results, [_GDAL_LABEL], decimals=2)
        shutil.rmtree(layout_directory)


def report_commands(workload, round_count):
    """Time the commands that inspect a source, and the first batch of a new process."""
    paths = workload.scene_paths
    scratch_directory = workload.directory / "scratch"
    preview_arguments = ["preview", *paths, "-o", workload.directory / "preview.png"]

    def time_first_batch():
        seconds, _ = call_in_subprocess(partial(read_first_batch, paths, size=TILE_SIZE))
        return seconds

    run_module("geoload", "tile", *paths)
    measure_by_label = {
        "`geoload check`": partial(_time_cold_command, scratch_directory, "check", *paths),
        "`geoload preview`": partial(_time_cold_command, scratch_directory, *preview_arguments),
        "`geoload preview`, once tiled": partial(time_module, "geoload", *preview_arguments),
        "`geoload --help`": partial(time_module, "geoload", "--help"),
        "The first batch, once tiled, after importing torch": time_first_batch,
        _GDAL_LABEL: _tune_decoding(scratch_directory, "gdal", paths),
    }
    print_comparison("Seconds", run_rounds(measure_by_label, round_count), [_GDAL_LABEL], decimals=2)


def _time_cold_command(scratch_directory, *arguments, idle_seconds=0):
    """Return the seconds of a command on an empty cache, `idle_seconds` after the previous output was deleted.

    Some virtual machines return idle memory to their host, and reclaiming it slows any write to a file.
    """
    remove_output(scratch_directory)
    time.sleep(idle_seconds)
    return time_module("geoload", *arguments, environment={"GEOLOAD_CACHE": str(scratch_directory)})


def _tune_decoding_modes(scratch_directory, paths):
    return {label: _tune_decoding(scratch_directory, mode, paths) for mode, label in _LABEL_BY_DECODING_MODE.items()}


def _tune_decoding(scratch_directory, mode, paths):
    """Return a function that times one mode of `benchmarks.peers.decoding`, with its faster number of rows per read."""
    environment = TUNED_ALLOCATOR | {
        "DATA_OPTIMIZER_CACHE_FOLDER": str(scratch_directory / "cache"),
        "DATA_OPTIMIZER_DATA_CACHE_FOLDER": str(scratch_directory / "data-cache"),
        "OPENBLAS_NUM_THREADS": "1",
    }

    def time_decoding(rows_per_read):
        remove_output(scratch_directory)
        arguments = ["benchmarks.peers.decoding", mode, rows_per_read, scratch_directory / "output", *paths]
        if mode in _WHOLE_PROCESS_MODES:
            return time_module(*arguments, environment=environment)
        return float(run_module(*arguments, environment=environment))

    return partial(time_decoding, min((512, 1024), key=time_decoding))
