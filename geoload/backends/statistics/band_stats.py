"""The mean, standard deviation, range and percentiles of each band's valid pixels, in physical units."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics.image_validity import ImageValidity
from geoload.backends.statistics.tile_selection import TileSelection
from geoload.executors.threads import map_in_threads
from geoload.kernels.summary import COUNT, convert_summary_to_physical_units, count_radix_digits, merge_summaries
from geoload.model.splits import Split
from geoload.model.stats import Stats
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Array, FloatArray, IntArray

# The statistics of a layer with at most this many pixels are exact. Those of a larger one use a sample of this size.
EXACT_PIXELS = 2**26
PERCENTILES = (2, 98)

_MIN_VALID_SAMPLE_FRACTION = 0.25
_MAX_MERGED_SUMMARIES = 2**22  # The number of tiles times the number of bands.
_DIGIT_BITS = 16
_ANY_PREFIX = -1
_SIGN_BIT = 0x80000000
_ALL_BITS = 0xFFFFFFFF
_PERCENTILE_THREAD_COUNT = 2


def compute_stats(
    backend: LayerBackend,
    read_summaries: Callable[[IntArray], FloatArray],
    split: Split | None = None,
    image_validity: ImageValidity | None = None,
    *,
    validate: bool = True,
) -> Stats:
    """Return the statistics of `split`, or of the whole layer.

    `read_summaries` returns (tile, band, field) for ascending tile indices. With `image_validity`, labels under invalid
    imagery are excluded. With `validate`, untagged fill in source files raises `AmbiguousSourceError`.
    """
    layer = backend.layer
    selection = TileSelection(backend, split, image_validity)

    def merge_tiles(tile_indices: IntArray) -> FloatArray:
        summaries = read_summaries(tile_indices)
        if validate and backend.validator is not None:
            backend.validator.validate_summaries(backend, tile_indices, summaries)
        selection.restrict_summaries(tile_indices, summaries)
        frame_indices = backend.tiling.get_windows(tile_indices).scene_indices
        summaries = convert_summary_to_physical_units(
            summaries, layer.scale[frame_indices], layer.offset[frame_indices]
        )
        return merge_summaries(summaries)

    total_tile_count = len(selection.sampling_order)
    sample_size = total_tile_count
    if not layer.exact_stats and selection.pixel_count > EXACT_PIXELS:
        sample_size = ceil_div(EXACT_PIXELS, math.prod(backend.tiling.size))
    tiles_per_merge = max(1, _MAX_MERGED_SUMMARIES // len(layer.bands))
    merged_summaries = []
    used_tile_count = 0
    while True:
        new_tiles = np.sort(selection.sampling_order[used_tile_count:sample_size])
        used_tile_count += len(new_tiles)
        for start in range(0, len(new_tiles), tiles_per_merge):
            merged_summaries.append(merge_tiles(new_tiles[start : start + tiles_per_merge]))
        summary = merge_summaries(np.stack(merged_summaries))
        has_enough_pixels = summary[:, COUNT].max() >= _MIN_VALID_SAMPLE_FRACTION * EXACT_PIXELS
        if has_enough_pixels or used_tile_count == total_tile_count:
            return _convert_summary_to_stats(summary, used_tile_count)
        sample_size *= 2  # The sample consists mostly of nodata.


def _convert_summary_to_stats(summary: FloatArray, tile_count: int) -> Stats:
    """Return the statistics that a (band, field) summary implies. Those of a band without data are NaN."""
    count = summary[:, COUNT].astype(np.int64)
    _, mean, squared_deviations, minimum, maximum = np.where(count > 0, summary.T, np.nan)
    is_constant = minimum == maximum  # Rounding must not give such a band a tiny deviation to divide by.
    mean = np.where(is_constant, minimum, mean)
    std = np.where(is_constant, 0.0, np.sqrt(squared_deviations / np.maximum(count, 1)))
    return Stats(mean=mean, std=std, min=minimum, max=maximum, count=count, tile_count=tile_count)


def compute_percentiles(backend: LayerBackend, split: Split | None) -> FloatArray:
    """Return `PERCENTILES` as (percentile, band), over the tiles that the statistics of `split` use.

    The result equals `np.percentile` of the float32 physical values. A radix selection finds it in two passes over the
    tiles, one for each 16-bit digit, so the values are never all in memory.
    """
    stats = backend.get_stats(split=split)
    selection = TileSelection(backend, split, ImageValidity.for_labels(backend))
    read_groups = backend.group_tiles_by_read(np.sort(selection.sampling_order[: stats.tile_count]))

    def iter_value_bits() -> Iterator[tuple[Array, Array]]:
        read_group = partial(_read_value_bits, backend, selection)
        return map_in_threads(read_group, read_groups, _PERCENTILE_THREAD_COUNT, max_pending=_PERCENTILE_THREAD_COUNT)

    fractional_ranks = np.maximum(stats.count - 1, 0)[:, None] * np.array(PERCENTILES) / 100
    ranks = np.concatenate([np.floor(fractional_ranks), np.ceil(fractional_ranks)], axis=1).astype(np.int64)
    high_digits, remaining_ranks = _select_digits(iter_value_bits(), np.full((len(ranks), 1), _ANY_PREFIX), ranks)
    low_digits, _ = _select_digits(iter_value_bits(), high_digits, remaining_ranks)
    has_data = stats.count > 0
    values = np.full(ranks.shape, np.nan)
    values[has_data] = _decode_sort_keys((high_digits << _DIGIT_BITS | low_digits)[has_data])
    lower_values, upper_values = np.hsplit(values, 2)
    percentiles: FloatArray = lower_values + (upper_values - lower_values) * (fractional_ranks % 1)
    return percentiles.T


def _read_value_bits(backend: LayerBackend, selection: TileSelection, tile_indices: IntArray) -> tuple[Array, Array]:
    """Return the bits of the float32 physical values of one read group, and which count, as (tile, band, pixel)."""
    frame_indices = backend.tiling.get_windows(tile_indices).scene_indices
    with backend.read_tile_batch(tile_indices) as tile_batch:
        raw_values = tile_batch.values.reshape(len(tile_indices), len(backend.layer.bands), -1)
        physical_values = np.empty(raw_values.shape, np.float32)
        for index, frame_index in enumerate(frame_indices.tolist()):
            scale = backend.layer.scale[frame_index]
            offset = backend.layer.offset[frame_index]
            with np.errstate(over="ignore", invalid="ignore"):  # Invalid pixels may hold any value.
                if (scale == 1).all() and not offset.any():
                    physical_values[index] = raw_values[index]
                else:
                    physical_values[index] = raw_values[index] * scale[:, None] + offset[:, None]
    valid_mask = selection.compute_valid_mask(tile_indices, tile_batch).reshape(raw_values.shape)
    return physical_values.view(np.uint32), valid_mask


def _select_digits(
    value_bits: Iterator[tuple[Array, Array]], prefixes: IntArray, ranks: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the digit of the value at each (band, rank), and its rank among the values with that digit.

    `prefixes` holds the high digit for each rank, or one column of `_ANY_PREFIX` to select the high digit itself.
    """
    histograms = np.zeros((*prefixes.shape, 1 << _DIGIT_BITS), np.int64)
    for bits, valid_mask in value_bits:
        count_radix_digits(bits, valid_mask, prefixes, histograms)
    digits = np.empty(ranks.shape, np.int64)
    remaining_ranks = np.empty(ranks.shape, np.int64)
    for band, column in np.ndindex(ranks.shape):
        histogram = histograms[band, column % prefixes.shape[1]]
        smaller_counts = np.concatenate([[0], histogram[:-1].cumsum()])
        digit = np.searchsorted(smaller_counts, ranks[band, column], side="right") - 1
        digits[band, column] = digit
        remaining_ranks[band, column] = ranks[band, column] - smaller_counts[digit]
    return digits, remaining_ranks


def _decode_sort_keys(keys: IntArray) -> Array:
    """Return the float32 values of the order-preserving integer keys that `count_radix_digits` counts."""
    is_positive = keys & _SIGN_BIT
    return (keys ^ np.where(is_positive, _SIGN_BIT, _ALL_BITS)).astype(np.uint32).view(np.float32)
