"""Opening new scenes so that the model receives them as it received its training data."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from geoload.backends.memory_cache import add_memory_cache
from geoload.batching.channels import BandSelection
from geoload.batching.normalization.pixel_sizes import SavedPixelSize
from geoload.batching.sample_reader import SampleReader
from geoload.catalog.diagnostics import Diagnostics
from geoload.errors import ArgumentError
from geoload.tileset.open_files import ModelInputs
from geoload.tileset.opening import Source, open_with_diagnostics
from geoload.tileset.tileset import TileSet
from geoload.utils.formatting import format_list
from geoload.utils.progress import ProgressCallback

UNNORMALIZED_MODES = ("none", "raw")
_MEMORY_CACHE_BYTES = 320 << 20  # It holds one row of 512 px blocks of 12 bands, 22,000 px wide.
_PIXEL_SIZE_RATIO_LIMITS = (0.95, 1.05)  # A scene within these ratios of the training pixel size is not resampled.
# Limits on the ratio of a scene's pixel size to the resampled one. Beyond them, the units probably differ, or the
# result would have no detail.
_MIN_RESAMPLING_RATIO = 1 / 1000
_MAX_RESAMPLING_RATIO = 16


def check_normalize(normalize: Any) -> None:
    """Raise `ArgumentError` if `normalize` is a mode that would use the statistics of the new scenes."""
    if not isinstance(normalize, Mapping) and normalize not in UNNORMALIZED_MODES:
        raise ArgumentError(
            f"normalize is {normalize!r}, but new scenes need the normalization parameters of the training run, not "
            "their own statistics. Pass its `dataset.normalization`, or a JSON file of that."
        )


def open_inputs(
    source: Source,
    output_directory: Path,
    normalize: Any,
    bands: BandSelection,
    resample: bool,
    progress: ProgressCallback,
) -> TileSet:
    """Open the layers of `source` that the model needs, at the training pixel size if `resample` is set.

    Raise `ArgumentError` if the pixel size differs from the training data's, or `output_directory` is in the source.
    """
    normalization = normalize if isinstance(normalize, Mapping) else {}
    band_names = [str(band) for band in bands or normalization.get("bands") or ()]
    extra_layers = [band.partition(".")[0] for band in band_names if "." in band]
    if not isinstance(source, str | os.PathLike | TileSet):
        source = list(source)  # It may be an iterator, and may be opened twice.
    diagnostics = Diagnostics()
    tileset = open_with_diagnostics(diagnostics, source, progress, model_inputs=ModelInputs(extra_layers, None))
    _check_output_outside_source(output_directory, tileset, diagnostics.searched_directories)

    saved_size = SavedPixelSize.from_normalization(normalization)
    if saved_size is None:
        return tileset
    mismatch_index = saved_size.find_mismatch(tileset.scenes, _PIXEL_SIZE_RATIO_LIMITS)
    if mismatch_index is None:
        return tileset
    resolution = saved_size.compute_resolution(tileset.scenes, _PIXEL_SIZE_RATIO_LIMITS)
    can_resample = _can_resample(tileset, resolution)
    if resample and can_resample:
        model_inputs = ModelInputs(extra_layers, resolution)
        tileset = open_with_diagnostics(Diagnostics(), source, progress, model_inputs=model_inputs)
        mismatch_index = saved_size.find_mismatch(tileset.scenes, _PIXEL_SIZE_RATIO_LIMITS)
        if mismatch_index is None:
            return tileset
    hint = "Set the training data's `crs` and `resolution` in a config"
    if can_resample and not resample:
        hint = "Pass `resample`"
    raise ArgumentError(
        f"{saved_size.format_mismatch(tileset.scenes, mismatch_index)} {hint}; or remove `pixel_size` from normalize "
        "to use it as it is."
    )


def create_sample_reader(tileset: TileSet, normalize: Any, bands: BandSelection, steps: int | None) -> SampleReader:
    """Return a reader of the model's input. Source files are decoded into memory, and not into the disk cache."""
    image_backends = {
        name: backend if backend.files is None else add_memory_cache(backend, _MEMORY_CACHE_BYTES)
        for name, backend in tileset.backends.items()
        if backend.layer.kind == "image"
    }
    if isinstance(normalize, Mapping):
        if bands is None and "bands" in normalize:
            _check_training_bands(tileset, normalize["bands"], image_backends.keys())
        if steps is None and any(backend.layer.series for backend in image_backends.values()):
            steps = normalize.get("steps")
    return SampleReader(replace(tileset.scenes, labels=None), image_backends, bands, normalize, steps, [])


def _can_resample(tileset: TileSet, resolution: list[float]) -> bool:
    """Return whether `tileset` consists of source files whose pixel sizes are within the limits for `resolution`."""
    if tileset.get_backend().files is None:
        return False
    has_crs = np.array([crs is not None for crs in tileset.scenes.crs])
    ratios = tileset.scenes.compute_pixel_sizes()[has_crs] / resolution
    return bool(ratios.min() >= _MIN_RESAMPLING_RATIO and ratios.max() <= _MAX_RESAMPLING_RATIO)


def _check_training_bands(tileset: TileSet, training_bands: Any, image_layer_names: Collection[str]) -> None:
    """Raise `ArgumentError` if the first layer lacks one of `training_bands` that is not a LAYER.BAND."""
    layer = tileset.get_backend().layer
    missing_bands = [
        band
        for band in layer.validate_bands(training_bands)
        if band and band.partition(".")[0] not in image_layer_names and not layer.has_band(band)
    ]
    if missing_bands:
        raise ArgumentError(
            f"{tileset.name}: lacks {format_list(missing_bands)} of the bands that the model was trained on, and has "
            f"{format_list(layer.bands)}. Use imagery like the training data, or name its bands in a config."
        )


def _check_output_outside_source(output_directory: Path, tileset: TileSet, searched_directories: set[str]) -> None:
    """Raise `ArgumentError` if maps could replace imagery, or would be discovered as scenes by the next run."""
    real_output = Path(os.path.realpath(output_directory))
    source_directories = list(searched_directories)
    store = tileset.get_backend().store
    if store is not None:
        source_directories.append(str(store.store_backend))
    for directory in source_directories:
        if real_output.is_relative_to(os.path.realpath(directory)):
            raise ArgumentError(
                f"{output_directory}: is inside the source {directory}. Choose a directory outside it.",
                path=output_directory,
            )
    if str(real_output) in map(os.path.realpath, _find_asset_directories(tileset)):
        raise ArgumentError(
            f"{output_directory}: holds imagery of the source. Choose another directory.", path=output_directory
        )


def _find_asset_directories(tileset: TileSet) -> set[str]:
    directories: set[str] = set()
    for backend in tileset.backends.values():
        if backend.files is None:
            continue
        for frame in backend.files.layer_frames.frames:
            for product in frame.products:
                directories.update(asset.file.path.rpartition("/")[0] for asset in product.assets)
    return directories
