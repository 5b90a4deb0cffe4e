"""The cases of `benchmarks.compare`. They use only geoload's public API, so they run on any commit.

A case is a context manager of the inputs and an empty output directory. It warms up, and yields a `PreparedCase`, or
None if the commit lacks its feature. It runs in a process that has imported torch and not geoload, so each function
imports geoload itself.
"""

import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from examples.serving import run_service

MIN_ROUND_SECONDS = 0.12
BATCH_SIZE = 32
CROP_COUNT = 512
AFFINE_CROP_COUNT = 128
# A later commit may add keys to a sample, so the checksum covers a fixed set.
CHECKSUM_KEYS = ("image", "valid", "mask", "label", "scene", "origin", "transform")


class PreparedCase(NamedTuple):
    measure_seconds: Callable[[], float]  # Runs one round.
    checksum: int  # of the output, which must be equal in both revisions


class Case(NamedTuple):
    description: str  # of the operation whose duration is measured
    round_count: int  # for each pair of processes
    prepare: Callable[..., AbstractContextManager[PreparedCase | None]]


@contextmanager
def prepare_tiles(inputs, output_directory):
    yield _prepare_epochs(_create_stream(inputs.scenes_directory))


@contextmanager
def prepare_crops(inputs, output_directory):
    import geoload

    sampler = geoload.RandomCrops(CROP_COUNT)
    yield _prepare_epochs(_create_stream(inputs.labeled_config_path, sampler=sampler, split="train", augment="d4"))


@contextmanager
def prepare_affine(inputs, output_directory):
    import geoload

    if not hasattr(geoload, "RandomAffine"):
        yield None
        return
    sampler = geoload.RandomCrops(AFFINE_CROP_COUNT)
    augmentation = geoload.RandomAffine(scale=(0.5, 2), degrees=180)
    yield _prepare_epochs(_create_stream(inputs.labeled_config_path, sampler=sampler, augment=augmentation))


@contextmanager
def prepare_small_windows(inputs, output_directory):
    yield _prepare_epochs(_create_stream(inputs.first_scene_path, size=32, batch_size=4))


@contextmanager
def prepare_compressed_store(inputs, output_directory):
    store_path = output_directory / "store.zarr"
    _run_tile_command(inputs.first_scene_path, store_path, "--compression", "lz4")
    yield _prepare_epochs(_create_stream(store_path, batch_size=16))


@contextmanager
def prepare_data_loader(inputs, output_directory):
    import torch

    import geoload

    loader = torch.utils.data.DataLoader(
        geoload.TileDataset(inputs.scenes_directory),
        batch_size=16,
        shuffle=True,
        generator=torch.Generator().manual_seed(0),
        num_workers=2,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    yield _prepare_epochs(loader)


@contextmanager
def prepare_service(inputs, output_directory):
    with run_service(inputs.scenes_directory) as url:
        yield _prepare_epochs(_create_stream(url))


@contextmanager
def prepare_first_epoch(inputs, output_directory):
    import geoload

    cache_directory = output_directory / "cache"

    def create_cold_stream():
        return _create_stream(geoload.open(inputs.first_scene_path, cache=cache_directory))

    def measure_seconds():
        shutil.rmtree(cache_directory)
        return _time_call(lambda: _consume_epoch(create_cold_stream()))

    yield PreparedCase(measure_seconds, _compute_batch_checksum(create_cold_stream()))


@contextmanager
def prepare_open_chips(inputs, output_directory, *, is_cached):
    import geoload

    cache_directory = output_directory / "cache"

    def open_chips():
        return geoload.open(inputs.chips_template, cache=cache_directory)

    def measure_seconds():
        if not is_cached:
            shutil.rmtree(cache_directory)
        return _time_call(open_chips)

    tileset = open_chips()
    if is_cached:
        tileset = open_chips()
    grids = [(scene.id, scene.grid.crs, *map(float, scene.grid.transform[:6])) for scene in tileset.scenes]
    yield PreparedCase(measure_seconds, zlib.crc32(repr((grids, list(tileset.classes))).encode()))


@contextmanager
def prepare_first_batch(inputs, output_directory):
    def measure_seconds():
        seconds, _ = _call_in_new_process(read_first_batch, inputs.scenes_directory)
        return seconds

    _call_in_new_process(read_first_batch, inputs.scenes_directory)  # Fills the cache.
    _, checksum = _call_in_new_process(read_first_batch, inputs.scenes_directory)
    yield PreparedCase(measure_seconds, checksum)


@contextmanager
def prepare_tile_command(inputs, output_directory):
    store_path = output_directory / "store.zarr"

    def measure_seconds():
        shutil.rmtree(output_directory)
        output_directory.mkdir()
        return _time_call(lambda: _run_tile_command(inputs.first_scene_path, store_path))

    measure_seconds()
    yield PreparedCase(measure_seconds, _compute_batch_checksum(_create_stream(store_path)))


@contextmanager
def prepare_predict(inputs, output_directory):
    import rasterio
    import torch

    import geoload

    dataset = geoload.TileDataset(inputs.first_scene_path)
    torch.manual_seed(0)
    model = torch.nn.Conv2d(len(dataset.normalization["bands"]), 4, 1)  # A trivial model exposes geoload's own time.

    def predict_scene():
        options = {"normalize": dataset.normalization, "overwrite": True, "progress": lambda *arguments: None}
        return geoload.predict(model, inputs.first_scene_path, output_directory / "maps", **options)

    (map_path,) = predict_scene()
    with rasterio.open(map_path) as map_file:
        checksum = zlib.crc32(map_file.read())
    yield PreparedCase(partial(_time_call, predict_scene), checksum)


CASES = {
    "tiles": Case("A warm epoch of shuffled, aligned tiles", 6, prepare_tiles),
    "crops": Case("A warm epoch of labeled random crops with d4", 6, prepare_crops),
    "affine": Case("A warm epoch of labeled random crops with zoom and rotation", 4, prepare_affine),
    "small-windows": Case("A warm epoch of 32 px windows in batches of 4", 6, prepare_small_windows),
    "compressed-store": Case("A warm epoch of an LZ4 store", 6, prepare_compressed_store),
    "dataloader": Case("A warm epoch of a DataLoader with 2 workers", 6, prepare_data_loader),
    "service": Case("A warm epoch through the service", 4, prepare_service),
    "first-epoch": Case("Opening a scene and one epoch, on an empty cache", 4, prepare_first_epoch),
    "open-chips": Case("Opening many chips, on an empty cache", 2, partial(prepare_open_chips, is_cached=False)),
    "reopen-chips": Case("Opening many chips again", 4, partial(prepare_open_chips, is_cached=True)),
    "first-batch": Case("From `import geoload` to the first batch of a warm cache", 4, prepare_first_batch),
    "tile": Case("The process `geoload tile SCENE -o STORE`", 2, prepare_tile_command),
    "predict": Case("`geoload.predict` of one scene", 2, prepare_predict),
}


def _create_stream(source, batch_size=BATCH_SIZE, **dataset_options):
    import geoload

    return geoload.TileStream(geoload.TileDataset(source, **dataset_options), batch_size=batch_size, shuffle=True)


def _prepare_epochs(loader):
    """Return a case whose round is the median duration of the epochs of `loader` that fit in `MIN_ROUND_SECONDS`."""

    def measure_seconds():
        durations = []
        while sum(durations) < MIN_ROUND_SECONDS:
            durations.append(_time_call(partial(_consume_epoch, loader)))
        return statistics.median(durations)

    _consume_epoch(loader)  # The first epoch fills the cache and verifies its checksums, so it takes another path.
    return PreparedCase(measure_seconds, _compute_batch_checksum(loader))


def _consume_epoch(loader):
    for _ in loader:
        pass


def _compute_batch_checksum(batches):
    checksum = 0
    for batch in batches:
        for key in CHECKSUM_KEYS:
            if key in batch:
                values = np.ascontiguousarray(batch[key].numpy())
                checksum = zlib.crc32(f"{key} {values.dtype} {values.shape}".encode(), checksum)
                checksum = zlib.crc32(values, checksum)
    return checksum


def read_first_batch(source, **dataset_options):
    """Return the seconds that it takes to import geoload and get one batch, and the checksum of that batch."""
    import torch  # noqa: F401  (Its import is not timed.)

    assert "geoload" not in sys.modules
    start_time = time.perf_counter()
    batches = iter(_create_stream(source, **dataset_options))
    batch = next(batches)
    seconds = time.perf_counter() - start_time
    return seconds, _compute_batch_checksum([batch])


def _run_tile_command(source, store_path, *options):
    command = [sys.executable, "-m", "geoload", "tile", source, "-o", store_path, *options]
    environment = os.environ | {"GEOLOAD_CACHE": str(store_path.with_name("cache"))}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"`geoload tile` exited with status {result.returncode}: {result.stderr}")


def _call_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        return executor.submit(function, *arguments).result()


def _time_call(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time
