"""The case that shows the cost of augmentation and class balancing, and of shuffling very many windows."""

import time
from functools import partial

import rasterio

import geoload
from benchmarks.harness.layouts import ensure_sentinel_2_files
from benchmarks.harness.processes import call_in_subprocess
from benchmarks.harness.rounds import print_comparison, run_rounds
from benchmarks.harness.workload import BATCH_SIZE, CROPS_PER_EPOCH, TILE_SIZE

_ROUND_SECONDS = 2
_AUGMENT_BY_LABEL = {"Plain": None, '`augment="flips"`': "flips", '`augment="d4"`': "d4"}
_SAMPLER_NAMES = ("RandomCrops", "BalancedCrops")
_SPARSE_SCENE_SIZE = 20_000  # It has 100 million windows of 2 px.


def report_sampling(workload, round_count):
    """Compare streams of the labeled band files, whose rounds are interleaved in one new process."""
    ensure_sentinel_2_files(workload)
    rates, window_count, seconds = call_in_subprocess(partial(_measure_streams, workload.directory, round_count))
    print_comparison("Labeled tiles per second", {label: rates[label] for label in _AUGMENT_BY_LABEL}, ["Plain"])
    print_comparison(
        "Labeled crops per second", {f"`{name}`": rates[name] for name in _SAMPLER_NAMES}, ["`RandomCrops`"]
    )
    print(f"\nA shuffled stream of {window_count:,} windows gives its first batch {seconds:.2f} s after opening.")


def _measure_streams(directory, round_count):
    options_by_label = {label: {"augment": augment} for label, augment in _AUGMENT_BY_LABEL.items()}
    options_by_label |= {name: {"sampler": getattr(geoload, name)(CROPS_PER_EPOCH)} for name in _SAMPLER_NAMES}
    measure_by_label = {}
    for label, options in options_by_label.items():
        dataset = geoload.TileDataset(directory / "labeled.yaml", size=TILE_SIZE, **options)
        measure_by_label[label] = partial(
            _measure_rate, geoload.TileStream(dataset, batch_size=BATCH_SIZE, shuffle=True)
        )
    run_rounds(measure_by_label, 1)  # This warms up.
    rates = run_rounds(measure_by_label, round_count)
    _time_first_shuffled_batch(directory / "first.tif")  # This loads GDAL, and the kernels for this dtype.
    window_count, seconds = _time_first_shuffled_batch(directory / "second.tif")
    return rates, window_count, seconds


def _measure_rate(stream):
    start_time = time.perf_counter()
    sample_count = 0
    while time.perf_counter() - start_time < _ROUND_SECONDS:
        sample_count += sum(len(batch["image"]) for batch in stream)
    return sample_count / (time.perf_counter() - start_time)


def _time_first_shuffled_batch(path):
    """Write a sparse file, and return its number of windows and the seconds from opening it to the first batch."""
    options = {"tiled": True, "blockxsize": 512, "blockysize": 512, "sparse_ok": True}
    profile = {"dtype": "uint8", "crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 200_000, 0, -1, 5_000_000)}
    rasterio.open(path, "w", "GTiff", _SPARSE_SCENE_SIZE, _SPARSE_SCENE_SIZE, 1, **profile, **options).close()
    start_time = time.perf_counter()
    dataset = geoload.TileDataset(path, size=2, normalize="raw", sampler=geoload.GridTiles())
    next(iter(geoload.TileStream(dataset, batch_size=1, shuffle=True)))
    return len(dataset), time.perf_counter() - start_time
