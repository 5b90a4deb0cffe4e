"""The case that predicts a map of a large scene with a small U-Net, on the CPU and on a CUDA device."""

import shutil
import time
from functools import partial

import rasterio
import torch
from torch import nn

import geoload
from benchmarks.harness.layouts import COG_OPTIONS, TRANSFORM
from benchmarks.harness.processes import call_in_subprocess, read_process_megabytes
from benchmarks.harness.rounds import CORE_COUNT, print_header, print_row
from benchmarks.harness.workload import TILE_SIZE
from geoload import predict

_BATCH_SIZE = 8  # the default of `predict`
_CUDA_BATCH_SIZES = (_BATCH_SIZE, 64)
_MODEL_ONLY_BATCH_COUNT = 30


class SmallUNet(nn.Module):
    """A U-Net of 8, 16 and 32 channels that adds the duration of each call to `seconds`."""

    def __init__(self, band_count):
        super().__init__()
        self.encoder = nn.ModuleList([_create_block(band_count, 8), _create_block(8, 16)])
        self.bottleneck = _create_block(16, 32)
        self.decoder = nn.ModuleList([_create_block(32 + 16, 16), _create_block(16 + 8, 8)])
        self.head = nn.Conv2d(8, 5, 1)
        self.seconds = 0.0

    def forward(self, features):
        start_time = time.perf_counter()
        skip_features = []
        for block in self.encoder:
            skip_features.append(block(features))
            features = nn.functional.max_pool2d(skip_features[-1], 2)
        features = self.bottleneck(features)
        for block in self.decoder:
            features = block(torch.cat([nn.functional.interpolate(features, scale_factor=2), skip_features.pop()], 1))
        scores = self.head(features)
        self.seconds += time.perf_counter() - start_time
        return scores


def report_prediction(workload, min_scene_size):
    """Print a row for a square scene of `min_scene_size` pixels, and one for twice that size."""
    block_pixels = workload.read_square(COG_OPTIONS["blockxsize"])
    scene_path = workload.directory / "scene" / "large.tif"
    maps_directory = workload.directory / "maps"
    print_header("`predict`", "Seconds", "In the model", "The model alone would take", "Peak MB")
    for scene_size in (min_scene_size, 2 * min_scene_size):
        _write_repeated_scene(scene_path, block_pixels, scene_size)
        result = call_in_subprocess(partial(_measure_prediction, scene_path, maps_directory))
        print_row(
            f"{scene_size:,} px",
            f"{result['seconds']:.0f}",
            f"{result['model_seconds'] / result['seconds']:.0%}",
            f"{result['model_only_seconds'] / result['seconds']:.0%}",
            f"{result['peak_megabytes']:,.0f}",
        )
        shutil.rmtree(scene_path.parent)
        shutil.rmtree(maps_directory)


def report_cuda_prediction(workload, scene_size):
    """Print a row for each of two batch sizes, with a square scene of `scene_size` pixels."""
    if not torch.cuda.is_available():
        print("\nThere is no CUDA device, so the CUDA case of `predict` is skipped.")
        return
    scene_path = workload.directory / "scene" / "large.tif"
    maps_directory = workload.directory / "maps"
    _write_repeated_scene(scene_path, workload.read_square(COG_OPTIONS["blockxsize"]), scene_size)
    print_header(
        f"`predict` on CUDA, {scene_size:,} px",
        "Seconds",
        "With only the model on the device",
        "The model alone",
        "Peak device MB",
    )
    for batch_size in _CUDA_BATCH_SIZES:
        result = call_in_subprocess(partial(_measure_device_prediction, scene_path, maps_directory, batch_size, "cuda"))
        print_row(
            f"Batches of {batch_size}",
            f"{result['seconds']:.2f}",
            f"{result['host_assembly_seconds']:.2f}",
            f"{result['model_only_seconds']:.2f}",
            f"{result['peak_megabytes']:,.0f}",
        )
        shutil.rmtree(maps_directory)
    shutil.rmtree(scene_path.parent)


def _create_block(input_channels, output_channels):
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(output_channels, output_channels, 3, padding=1),
        nn.ReLU(),
    )


def _write_repeated_scene(path, block_pixels, size):
    path.parent.mkdir()
    profile = {"dtype": block_pixels.dtype, "crs": "EPSG:32633", "transform": TRANSFORM}
    options = COG_OPTIONS | {"zlevel": 1, "bigtiff": True, "num_threads": CORE_COUNT}
    with rasterio.open(path, "w", "GTiff", size, size, len(block_pixels), **profile, **options) as file:
        for _, window in file.block_windows():
            file.write(block_pixels[:, : window.height, : window.width], window=window)


def _time_prediction(model, scene_path, output_directory, **options):
    """Return the duration of `predict` in seconds, and its number of windows."""
    bands = geoload.open(scene_path).layers["image"].bands
    normalization = {"mean": dict.fromkeys(bands, 1500), "std": dict.fromkeys(bands, 1000), "units": "raw"}
    window_count = 0

    def record_window_count(stage, completed_count, total_count):
        nonlocal window_count
        window_count = total_count

    start_time = time.perf_counter()
    predict(model, scene_path, output_directory, normalize=normalization, progress=record_window_count, **options)
    return time.perf_counter() - start_time, window_count


def _time_model_per_window(model, band_count, batch_size, device):
    """Return the seconds that the model takes for one window of a batch that is on `device` already."""
    batch = torch.randn(batch_size, band_count, TILE_SIZE, TILE_SIZE, device=device)
    device_module = torch.get_device_module(device)
    device_module.synchronize()
    start_time = time.perf_counter()
    with torch.inference_mode():
        for _ in range(_MODEL_ONLY_BATCH_COUNT):
            model(batch)
    device_module.synchronize()
    return (time.perf_counter() - start_time) / (_MODEL_ONLY_BATCH_COUNT * batch_size)


def _measure_prediction(scene_path, output_directory):
    """Return the time and memory of `predict`, and the time of as many windows through the model on idle cores."""
    band_count = len(geoload.open(scene_path).layers["image"].bands)
    model = SmallUNet(band_count)
    seconds, window_count = _time_prediction(model, scene_path, output_directory)
    result = {"seconds": seconds, "model_seconds": model.seconds, "peak_megabytes": read_process_megabytes("VmHWM")}
    seconds_per_window = _time_model_per_window(model, band_count, _BATCH_SIZE, "cpu")
    return result | {"model_only_seconds": seconds_per_window * window_count}


def _measure_device_prediction(scene_path, output_directory, batch_size, device):
    """Return the time of `predict` on `device`, that with the host normalizing and blending, and the model's alone."""
    band_count = len(geoload.open(scene_path).layers["image"].bands)
    model = SmallUNet(band_count).to(device)
    options = {"batch_size": batch_size, "overwrite": True}
    _time_prediction(model, scene_path, output_directory, **options)  # This compiles and loads the kernels.
    seconds, window_count = _time_prediction(model, scene_path, output_directory, **options)
    peak_megabytes = torch.cuda.max_memory_allocated() / 1e6
    host_assembly_seconds, _ = _time_prediction(
        lambda image: model(image.to(device)), scene_path, output_directory, **options
    )
    return {
        "seconds": seconds,
        "host_assembly_seconds": host_assembly_seconds,
        "model_only_seconds": _time_model_per_window(model, band_count, batch_size, device) * window_count,
        "peak_megabytes": peak_megabytes,
    }
