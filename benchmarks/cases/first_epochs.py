"""The cases that read band files, chips and remote files directly, in a first epoch and in later ones."""

import json
import sys
import time
from functools import partial
from importlib import import_module

from benchmarks.harness.layouts import CHIP_BATCH_SIZE, ensure_sentinel_2_files, write_chips
from benchmarks.harness.processes import TUNED_ALLOCATOR, call_in_subprocess
from benchmarks.harness.rounds import CORE_COUNT, print_comparison, print_header, print_row, run_rounds
from benchmarks.harness.workload import BATCH_SIZE, count_bytes, remove_output
from benchmarks.peers.geotiff_loaders import LARGE_GDAL_CACHE, create_rasterio_chip_loader, create_torchgeo_band_loader
from examples.range_server import run_range_server
from geoload import TileDataset, TileStream

REQUEST_LATENCY_SECONDS = 0.03
_MIN_WARM_SECONDS = 3
_MAX_WARM_SECONDS = 6
_PHASES = ("first epoch", "later epochs")


def report_band_files(workload, round_count):
    """Compare with TorchGeo on one file for each band, at three resolutions."""
    ensure_sentinel_2_files(workload)
    streams = {
        "`TileStream`, with labels": partial(_create_stream, workload.directory / "labeled.yaml"),
        "`TileStream`, with labels and cloud mask": partial(_create_stream, workload.directory / "masked.yaml"),
        "`TileStream`, without labels": partial(_create_stream, workload.directory / "plain.yaml"),
    }
    create_loader = partial(create_torchgeo_band_loader, workload.directory)
    measure_peer = partial(_measure_peer, create_loader, "torchgeo.datasets")
    title = "Tiles per second from band files"
    _compare_epochs(workload, title, streams, "TorchGeo, with labels", measure_peer, round_count)


def report_chips(workload, round_count):
    """Compare with rasterio on small chips."""
    chips_directory = workload.directory / "chips"
    write_chips(workload, chips_directory)
    streams = {"`TileStream`": partial(_create_stream, chips_directory / "{label}/{scene}.tif", CHIP_BATCH_SIZE)}
    measure_peer = partial(_measure_peer, partial(create_rasterio_chip_loader, chips_directory), "rasterio")
    _compare_epochs(workload, "Chips per second", streams, "rasterio", measure_peer, round_count)


def report_remote(workload):
    """Count the requests and bytes of epochs over band files on a loopback server with added latency."""
    ensure_sentinel_2_files(workload)
    directory = workload.directory
    scene_ids = [f"s{index}" for index in range(len(workload.scene_paths))]
    (directory / "scenes.csv").write_text("\n".join(["scene", *scene_ids, ""]))
    print_header("Band files over HTTP", "Tiles per second", "Requests", "MB")
    with run_range_server(directory, REQUEST_LATENCY_SECONDS) as server:
        config = json.loads((directory / "masked.yaml").read_text()) | {"root": server.url, "scenes": "scenes.csv"}
        (directory / "remote.yaml").write_text(json.dumps(config))
        opens_by_label = {"First epoch": True, "Second epoch": False, "An epoch after opening again": True}
        for label, opens_source in opens_by_label.items():
            server.response_sizes.clear()
            server.unsent_sizes.clear()
            start_time = time.perf_counter()
            if opens_source:
                stream = _create_stream(directory / "remote.yaml")
            rate = _count_samples(stream) / (time.perf_counter() - start_time)
            megabytes = (sum(server.response_sizes) - sum(server.unsent_sizes)) / 1e6
            print_row(label, f"{rate:,.0f}", f"{len(server.response_sizes):,}", f"{megabytes:,.3f}")
    paths = [*(directory / "bands").rglob("*.tif"), *(directory / "labels").rglob("*.tif")]
    print(f"\nThe files hold {count_bytes(paths) / 1e6:,.0f} MB.")


def _compare_epochs(workload, title, create_stream_by_label, peer_label, measure_peer, round_count):
    """Print a table for each phase. The peer has the number of workers that is fastest in that phase."""
    cache_directory = workload.directory / "first-epoch"

    def measure_stream(create_stream):
        remove_output(cache_directory)
        return call_in_subprocess(partial(_measure_phases, create_stream), {"GEOLOAD_CACHE": str(cache_directory)})

    def measure_workers(worker_count):
        remove_output(cache_directory)
        return measure_peer(worker_count)

    rates_by_worker_count = {count: measure_workers(count) for count in (0, CORE_COUNT)}
    print(f"  trying {peer_label}, by workers: {rates_by_worker_count}", file=sys.stderr)
    worker_count_by_phase = {
        phase: max(rates_by_worker_count, key=lambda count: rates_by_worker_count[count][phase]) for phase in _PHASES
    }
    measurements = {label: partial(measure_stream, create) for label, create in create_stream_by_label.items()}
    measurements |= {count: partial(measure_workers, count) for count in worker_count_by_phase.values()}
    results = run_rounds(measurements, round_count)
    for phase, worker_count in worker_count_by_phase.items():
        phase_results = {label: [rates[phase] for rates in results[label]] for label in create_stream_by_label}
        phase_results[peer_label] = [rates[phase] for rates in results[worker_count]]
        print_comparison(f"{title}, {phase}", phase_results, [peer_label])


def _measure_peer(create_loader, library, worker_count):
    measure = partial(_measure_phases, partial(create_loader, worker_count), library)
    return call_in_subprocess(measure, TUNED_ALLOCATOR | LARGE_GDAL_CACHE)


def _measure_phases(create_loader, library=None):
    """Return each phase's samples per second. The first includes creating the loader, after importing `library`."""
    if library:
        import_module(library)
    start_time = time.perf_counter()
    loader = create_loader()
    first_rate = _count_samples(loader) / (time.perf_counter() - start_time)
    start_time = time.perf_counter()
    sample_count = 0
    while time.perf_counter() - start_time < _MIN_WARM_SECONDS:
        for batch in loader:
            sample_count += len(batch["image"])
            if time.perf_counter() - start_time > _MAX_WARM_SECONDS:
                break
    later_rate = sample_count / (time.perf_counter() - start_time)
    return dict(zip(_PHASES, (first_rate, later_rate), strict=True))


def _create_stream(source, batch_size=BATCH_SIZE):
    return TileStream(TileDataset(source), batch_size=batch_size, shuffle=True)


def _count_samples(loader):
    return sum(len(batch["image"]) for batch in loader)
