"""Summaries of a few tiles of a layer, which show the magnitude of its values without computing its statistics."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.errors import SourceError, TransientError
from geoload.kernels.summary import COUNT, M2, MEAN, SUMMARY_FIELDS, convert_summary_to_physical_units, merge_summaries
from geoload.model.normalization import Units
from geoload.utils.types import FloatArray, IntArray

_MAX_TILE_COUNT = 12
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples are evenly spread, however many of them are used.

_summaries_by_layer = WeakKeyDictionary[LayerBackend, dict[int, dict[Units, FloatArray]]]()


def iter_tile_summaries(backend: LayerBackend, units: Units) -> Iterator[FloatArray]:
    """Yield a (band, field) summary of each sampled tile, in an order that depends on the number of tiles alone.

    A tile is read when it is first requested, and once for each opened layer. No pack is built for it.
    """
    summaries = _summaries_by_layer.setdefault(backend, {})
    for tile_index in _choose_tiles(len(backend.tiling)):
        if tile_index not in summaries:
            summaries[tile_index] = _summarize_tile(backend, tile_index)
        yield summaries[tile_index][units]


def estimate_mean_and_std(backend: LayerBackend, band_indices: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the standard deviation of each band over all sampled tiles, in physical units."""
    summary = merge_summaries(np.stack(list(iter_tile_summaries(backend, "physical"))))[band_indices]
    return summary[:, MEAN], np.sqrt(summary[:, M2] / np.maximum(summary[:, COUNT], 1))


def _choose_tiles(tile_count: int) -> list[int]:
    """Return the indices of up to `_MAX_TILE_COUNT` tiles, of which every prefix is spread over the layer."""
    indices = [int((0.5 + step * _GOLDEN_RATIO) % 1 * tile_count) for step in range(_MAX_TILE_COUNT)]
    if tile_count <= _MAX_TILE_COUNT:
        indices.extend(range(tile_count))
    return list(dict.fromkeys(indices))


def _summarize_tile(backend: LayerBackend, tile_index: int) -> dict[Units, FloatArray]:
    tile_indices = np.array([tile_index])
    try:
        with backend.read_tile_batch(tile_indices) as tile_batch:
            summary = tile_batch.summary[0].copy()
    except TransientError:
        raise
    except SourceError:  # A corrupt tile fails the samples that contain it, and no others.
        summary = np.zeros((len(backend.layer.bands), len(SUMMARY_FIELDS)))
    frame_index = backend.tiling.get_windows(tile_indices).locations[0, 0]
    with np.errstate(over="ignore", invalid="ignore"):
        physical_summary = convert_summary_to_physical_units(
            summary, backend.layer.scale[frame_index], backend.layer.offset[frame_index]
        )
    return {"raw": summary, "physical": physical_summary}
