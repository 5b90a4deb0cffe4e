"""The case that streams a store from a loopback server that imitates S3, and the quality of its shuffle."""

import shutil
import time
from functools import partial

import numpy as np

import geoload
from benchmarks.cases.first_epochs import REQUEST_LATENCY_SECONDS
from benchmarks.harness.processes import TUNED_ALLOCATOR, call_in_subprocess, run_module
from benchmarks.harness.rounds import CORE_COUNT, print_comparison, print_header, print_row, run_rounds
from benchmarks.harness.workload import BATCH_SIZE, TILE_SIZE, count_bytes, list_image_shards
from benchmarks.peers.limits import measure_fetch_rate
from benchmarks.peers.litdata_loaders import measure_litdata_s3_epoch
from examples.range_server import run_range_server
from geoload import TileDataset, TileStream
from geoload.kernels.random_bits import permute_indices
from geoload.sampling.order import InterleavedShardShuffle

_DUMMY_AWS_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "none",
    "AWS_SECRET_ACCESS_KEY": "none",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# The shuffle is simulated for a 10 TB store whose tiles are sorted by class.
_SIMULATED_TILE_COUNT = 6_400_000
_SIMULATED_TILES_PER_SHARD = 42
_SIMULATED_CLASS_COUNT = 10
_SIMULATED_BATCH_SIZE = 256
_SIMULATED_BATCH_COUNT = 400
_SHUFFLE_KEY = 1


def report_s3(workload, round_count):
    """Compare first epochs with LitData's, and with the rate at which the server can send the shards."""
    store_path = workload.directory / "bucket" / "store"
    cache_directory = workload.directory / "first-epoch"
    run_module("geoload", "tile", *workload.scene_paths, "-o", store_path)
    (workload.directory / "bucket" / "litdata").symlink_to(workload.litdata_directory)
    shard_paths = list_image_shards(store_path)
    store_bytes = count_bytes(shard_paths)
    fetched_fractions = []
    with run_range_server(workload.directory, REQUEST_LATENCY_SECONDS) as server:
        environment = _DUMMY_AWS_SETTINGS | {"AWS_ENDPOINT_URL": server.url, "GEOLOAD_CACHE": str(cache_directory)}

        def measure_geoload(local_copy):
            measure = partial(_measure_epoch, "s3://bucket/store", cache_directory, local_copy)
            return call_in_subprocess(measure, environment)

        def measure_half_cached():
            server.response_sizes.clear()
            rate = measure_geoload(f"{store_bytes // 2}B")
            fetched_fractions.append(sum(server.response_sizes) / store_bytes)
            return rate

        def measure_litdata(worker_count):
            measure = partial(measure_litdata_s3_epoch, workload, "s3://bucket/litdata", cache_directory, worker_count)
            return call_in_subprocess(measure, environment | TUNED_ALLOCATOR)

        shard_urls = [f"{server.url}/{path.relative_to(workload.directory)}" for path in shard_paths]
        measure_by_label = {
            "`TileStream`": partial(measure_geoload, "52GB"),
            "`TileStream`, with a local copy of half the store": measure_half_cached,
            "LitData": partial(measure_litdata, max((0, CORE_COUNT, 2 * CORE_COUNT), key=measure_litdata)),
            "The server, fetching alone": partial(
                call_in_subprocess, partial(measure_fetch_rate, shard_urls, workload.sample_count)
            ),
        }
        print_comparison(
            "Tiles per second from S3, first epoch", run_rounds(measure_by_label, round_count), ["LitData"]
        )
    print(f"\nWith a local copy of half the store, the epoch fetched {fetched_fractions[-1]:.2f} times the store.")
    report_shuffle_quality()


def report_shuffle_quality():
    """Print how many shards a batch spans, and the total variation distance of its classes from uniform."""
    batch_starts = np.arange(_SIMULATED_BATCH_COUNT) * (_SIMULATED_TILE_COUNT // _SIMULATED_BATCH_COUNT)
    positions = (batch_starts[:, None] + np.arange(_SIMULATED_BATCH_SIZE)).ravel()
    print_header("Lanes", f"Shards in a batch of {_SIMULATED_BATCH_SIZE}", "Distance from uniform classes")
    for cycle_length in (16, 64, 256, 1024):
        shuffle = InterleavedShardShuffle(_SIMULATED_TILE_COUNT, _SIMULATED_TILES_PER_SHARD, cycle_length)
        _print_shuffle_row(cycle_length, shuffle.get_indices(_SHUFFLE_KEY, positions))
    _print_shuffle_row("A full shuffle", permute_indices(_SHUFFLE_KEY, _SIMULATED_TILE_COUNT, positions))


def _print_shuffle_row(label, tile_indices):
    shard_counts = []
    distances = []
    for batch in tile_indices.reshape(-1, _SIMULATED_BATCH_SIZE):
        shard_counts.append(len(set(batch // _SIMULATED_TILES_PER_SHARD)))
        classes = batch * _SIMULATED_CLASS_COUNT // _SIMULATED_TILE_COUNT
        class_fractions = np.bincount(classes, minlength=_SIMULATED_CLASS_COUNT) / len(batch)
        distances.append(np.abs(class_fractions - 1 / _SIMULATED_CLASS_COUNT).sum() / 2)
    print_row(label, f"{np.mean(shard_counts):.0f}", f"{np.mean(distances):.3f}")


def _measure_epoch(url, cache_directory, local_copy):
    """Return the tiles per second of one epoch from an empty cache, including the time to open the store."""
    # The cache is deleted only now, since some virtual machines return idle memory to their host, which slows writes.
    shutil.rmtree(cache_directory, ignore_errors=True)
    start_time = time.perf_counter()
    dataset = TileDataset(geoload.open(url, local_copy=local_copy), size=TILE_SIZE)
    sample_count = sum(len(batch["image"]) for batch in TileStream(dataset, batch_size=BATCH_SIZE, shuffle=True))
    return sample_count / (time.perf_counter() - start_time)
