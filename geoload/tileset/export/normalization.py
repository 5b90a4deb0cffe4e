"""Normalization of the image layers of a store with float32 or float16 values."""

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.channels import select_channels
from geoload.batching.normalization.resolve import NormalizeArgument, resolve_normalization
from geoload.batching.normalization.scaling import Scaling
from geoload.errors import ArgumentError
from geoload.kernels.tile_addresses import TileAddresses
from geoload.kernels.validity import pack_validity_bits
from geoload.model.normalization import Normalization
from geoload.model.types import ValueFormat
from geoload.store.tile_batch import TileBatch
from geoload.tileset.held_out_statistics import reject_held_out_statistics
from geoload.tileset.tileset import TileSet
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import Array, IntArray


def resolve_layer_normalizations(
    tileset: TileSet, normalize: NormalizeArgument, progress: ProgressCallback
) -> dict[str, Normalization]:
    """Return the normalization of each image layer, from the training split if the source declares splits."""
    reject_held_out_statistics(tileset.split_details, tileset.backends, normalize)
    image_names = [name for name, layer in tileset.layers.items() if layer.kind == "image"]
    first_name, *extra_names = image_names
    split = tileset.splits.named(tileset.splits.training_name) if tileset.declares_splits else None
    for name in image_names:
        tileset.get_backend(name).get_stats(progress, split)  # This fills the cache, and reports its progress.
    normalization = resolve_normalization(
        tileset.backends, normalize, tileset.layers[first_name].bands, tileset.scenes.pixel_size, extra_names, split
    )
    extra_normalizations = normalization.pop("layers", {})
    return extra_normalizations | {first_name: normalization}


def normalize_tiles(
    backend: LayerBackend,
    tile_indices: IntArray,
    batch: TileBatch,
    normalization: Normalization,
    value_format: ValueFormat,
) -> TileBatch:
    """Return `batch` with the values that the assembly kernel gives a sample. Its summary is still of raw values."""
    if batch.valid_mask is None:
        masked_indices = np.arange(0)
        validity_bits = np.empty((0, 0, 0, 0), np.uint8)
    else:
        masked_indices = np.arange(len(tile_indices))
        validity_bits = pack_validity_bits(batch.valid_mask)
    frame_indices = backend.tiling.get_windows(tile_indices).scene_indices
    (channels,) = select_channels({"": backend}, None)
    center, multiplier = Scaling(channels, normalization).get_center_and_multiplier(frame_indices)
    band_indices = np.arange(len(backend.layer.bands))
    addresses = TileAddresses.from_array(batch.values, masked_indices, validity_bits, band_indices)
    values = allocate_pooled_array(batch.values.shape, np.float32)
    addresses.normalize_into(values, center, multiplier)
    if value_format == "float16":
        _check_float16_range(values, frame_indices, backend.frames.ids)
    return TileBatch(values.astype(value_format, copy=False), batch.valid_mask, batch.summary)


def _check_float16_range(values: Array, frame_indices: IntArray, frame_ids: list[str]) -> None:
    """Raise `ArgumentError` if one of the (tile, band, y, x) `values` would overflow float16."""
    max_magnitude = max(values.max(), -values.min())
    if max_magnitude > np.finfo(np.float16).max:
        frame_id = frame_ids[frame_indices[np.abs(values).max(axis=(1, 2, 3)).argmax()]]
        raise ArgumentError(
            f"Scene {frame_id!r}: a normalized value reaches {max_magnitude:g}, and float16 ends at 65504. "
            "Use `--values float32` or another `--normalize`."
        )
