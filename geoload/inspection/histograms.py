"""The histograms of the bands' valid values in a preview."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from geoload.backends.layer_backend import LayerBackend
from geoload.inspection.tile_samples import sample_indices
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Array, IntArray

_MAX_BAND_COUNT = 16  # For each layer.
_COLUMN_COUNT = 8
_MAX_TITLE_LENGTH = 24
_SAMPLED_PIXEL_COUNT = 1 << 20
_MAX_SAMPLED_TILE_COUNT = 64
_BIN_COUNT = 60
_RANGE_PERCENTILES = [0.1, 99.9]
# Values count as quantized if the first 10,000 have fewer than 1,000 distinct levels.
_QUANTIZATION_SAMPLE_COUNT = 10_000
_MIN_CONTINUOUS_LEVEL_COUNT = 1000


def count_histogram_rows(backends: list[LayerBackend]) -> int:
    """Return the number of rows that `draw_histograms` draws."""
    return ceil_div(sum(len(_select_bands(backend)) for backend in backends), _COLUMN_COUNT)


def draw_histograms(figure: SubFigure, backends: list[LayerBackend]) -> None:
    """Draw a histogram for each of up to 16 evenly spaced bands of each layer."""
    units = "physical" if backends[0].value_format == "packed" else "normalized"
    figure.suptitle(f"Valid values of a sample of tiles, in {units} units")
    unused_axes = list(figure.subplots(count_histogram_rows(backends), _COLUMN_COUNT, squeeze=False).flat)
    for backend in backends:
        title_prefix = "" if backend is backends[0] else f"{backend.layer.name}."
        band_indices = _select_bands(backend)
        for band_index, values in zip(band_indices, _sample_values(backend, band_indices), strict=True):
            _draw_histogram(unused_axes.pop(0), title_prefix + backend.layer.bands[band_index], values)
    for axes in unused_axes:
        axes.set_axis_off()


def _draw_histogram(axes: Axes, title: str, values: Array) -> None:
    title_suffix = "" if len(values) else ": no data"
    axes.set_title(title[:_MAX_TITLE_LENGTH] + title_suffix, fontsize=8)
    axes.set_yticks([])
    axes.tick_params(labelsize=7)
    axes.locator_params(axis="x", nbins=3)
    if len(values):
        axes.hist(values, _compute_bin_edges(values).tolist(), histtype="stepfilled")


def _compute_bin_edges(values: Array) -> Array:
    """Return about 60 bins. For quantized values, each holds the same number of levels, which prevents aliasing."""
    low, high = np.percentile(values, _RANGE_PERCENTILES)
    levels = np.unique(values[(values >= low) & (values <= high)][:_QUANTIZATION_SAMPLE_COUNT])
    if 1 < len(levels) < _MIN_CONTINUOUS_LEVEL_COUNT:
        level_spacing = np.diff(levels).min()
        bin_width = level_spacing * np.ceil((high - low) / level_spacing / _BIN_COUNT)
    else:
        level_spacing = 0
        bin_width = (high - low) / _BIN_COUNT
        if not bin_width:  # All values are equal.
            bin_width = abs(low) or 1
    return np.asarray(np.arange(low - level_spacing / 2, high + 1.5 * bin_width, bin_width))


def _select_bands(backend: LayerBackend) -> IntArray:
    band_count = len(backend.layer.bands)
    return np.linspace(0, band_count - 1, min(band_count, _MAX_BAND_COUNT)).round().astype(np.int64)


def _sample_values(backend: LayerBackend, band_indices: IntArray) -> list[Array]:
    """Return each band's valid values in a sample of the tiles, in physical units unless the store is normalized."""
    tiling = backend.tiling
    layer = backend.layer
    tile_height, tile_width = tiling.size
    max_tile_count = min(_MAX_SAMPLED_TILE_COUNT, ceil_div(_SAMPLED_PIXEL_COUNT, tile_height * tile_width))
    arrays_by_band: list[list[Array]] = [[] for _ in band_indices]
    for tile_indices in backend.group_tiles_by_read(sample_indices(len(tiling), max_tile_count)):
        with backend.read_tile_batch(tile_indices) as tile_batch:
            for index, frame_index in enumerate(tiling.get_windows(tile_indices).scene_indices):
                for arrays, band_index in zip(arrays_by_band, band_indices, strict=True):
                    values = tile_batch.values[index, band_index]
                    if tile_batch.valid_mask is not None:
                        values = values[tile_batch.valid_mask[index, band_index]]
                    if backend.value_format == "packed":
                        values = values * layer.scale[frame_index, band_index] + layer.offset[frame_index, band_index]
                    arrays.append(values.flatten())  # This copies, since the tile batch's memory is reused.
    return [np.concatenate(arrays) for arrays in arrays_by_band]
