"""The cases that stream 256 px samples of the scenes: from memory, compressed, and from the disk."""

import os
from functools import partial

from benchmarks.harness.geoload_loader import GeoloadLoader, create_geoload_spec
from benchmarks.harness.loaders import LoaderSpec, compare_loaders, measure_cold_epoch, tune_loader
from benchmarks.harness.rounds import CORE_COUNT, print_comparison, run_rounds
from benchmarks.harness.workload import count_bytes, list_image_shards
from benchmarks.peers.collation import CANDIDATE_OPTIONS
from benchmarks.peers.copies import TENSORSTORE_CHUNK_SIZES, write_compressed_copy
from benchmarks.peers.geotiff_loaders import create_torchgeo_crop_loader
from benchmarks.peers.limits import BareCast, BareDecoding, BareWrites, measure_disk_rate
from benchmarks.peers.litdata_loaders import create_litdata_loader
from benchmarks.peers.npy_maps import NpyTileLoader, create_npy_crop_loader
from benchmarks.peers.tensorstore_loaders import create_tensorstore_crop_loader, create_tensorstore_tile_loader

_NPY_TILES_LABEL = "`.npy` map of tiles"


def report_tiles(workload, round_count):
    """Compare shuffled tiles from the page cache."""
    specs = {
        "`TileStream`": create_geoload_spec(),
        "`TileDataset` in the stock `DataLoader`": create_geoload_spec(worker_count=0),
        "`TileDataset`, with the peers' allocator settings": LoaderSpec(GeoloadLoader, {"worker_count": 0}),
        "`TileDataset`, one worker per core": create_geoload_spec(worker_count=CORE_COUNT),
        "LitData": tune_loader(workload, create_litdata_loader, CANDIDATE_OPTIONS),
        _NPY_TILES_LABEL: tune_loader(workload, NpyTileLoader, CANDIDATE_OPTIONS),
        "A bare cast": LoaderSpec(BareCast, {}),
        "Bare writes": LoaderSpec(BareWrites, {}),
    }
    print_comparison("Shuffled tiles per second", compare_loaders(workload, specs, round_count), ["LitData"])


def report_crops(workload, round_count):
    """Compare random crops from the page cache."""
    tensorstore_options = [
        options | {"chunk_size": size} for options in CANDIDATE_OPTIONS for size in TENSORSTORE_CHUNK_SIZES
    ]
    torchgeo_options = [{"worker_count": 0}, {"worker_count": CORE_COUNT}]
    peer_specs = {
        "`.npy` maps": tune_loader(workload, create_npy_crop_loader, CANDIDATE_OPTIONS),
        "TensorStore": tune_loader(workload, create_tensorstore_crop_loader, tensorstore_options),
        "TorchGeo": tune_loader(workload, create_torchgeo_crop_loader, torchgeo_options),
    }
    specs = {
        "`TileStream`": create_geoload_spec(random_crops=True),
        **peer_specs,
        "Bare writes": LoaderSpec(BareWrites, {}),
    }
    print_comparison("Random crops per second", compare_loaders(workload, specs, round_count), list(peer_specs))


def report_codecs(workload, round_count):
    """Compare shuffled tiles of compressed stores."""
    for compression in ("lz4", "zstd"):
        write_compressed_copy(workload, compression)
        store_path = workload.ensure_store(compression)
        tensorstore_options = [options | {"compression": compression} for options in CANDIDATE_OPTIONS]
        specs = {
            "`TileStream`": create_geoload_spec(source=store_path),
            "TensorStore": tune_loader(workload, create_tensorstore_tile_loader, tensorstore_options),
            "numcodecs, decoding alone": LoaderSpec(BareDecoding, {"compression": compression}),
        }
        results = compare_loaders(workload, specs, round_count)
        print_comparison(f"Shuffled tiles per second, {compression}", results, ["TensorStore"])
        size_ratio = count_bytes(list_image_shards(store_path)) / count_bytes([workload.tiles_path])
        print(f"\nThat store takes {size_ratio:.0%} of the bytes.")


def report_cold_page_cache(workload, round_count):
    """Compare first epochs over files that are on the disk and not in memory."""

    def tune_cold_epoch(factory, paths):
        candidates = [
            LoaderSpec(factory, {"worker_count": worker_count, "normalize_in_parent": True})
            for worker_count in (0, CORE_COUNT, 2 * CORE_COUNT)
        ]
        best_spec = max(candidates, key=lambda spec: measure_cold_epoch(workload, spec, paths))
        return partial(measure_cold_epoch, workload, best_spec, paths)

    store_path = workload.ensure_store("none")
    shard_paths = list_image_shards(store_path)
    peers = {
        "LitData": tune_cold_epoch(create_litdata_loader, list(workload.litdata_directory.glob("*.bin"))),
        _NPY_TILES_LABEL: tune_cold_epoch(NpyTileLoader, [workload.tiles_path]),
    }
    measure_by_label = {
        "`TileStream`": partial(measure_cold_epoch, workload, create_geoload_spec(source=store_path), shard_paths),
        **peers,
        "The disk, through the page cache": partial(measure_disk_rate, shard_paths, workload.sample_count),
        "The disk, with `O_DIRECT`": partial(measure_disk_rate, shard_paths, workload.sample_count, os.O_DIRECT),
    }
    print_comparison("Tiles per second, cold page cache", run_rounds(measure_by_label, round_count), list(peers))
