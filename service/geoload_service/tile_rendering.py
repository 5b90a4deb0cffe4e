"""Rendering of layers, missing pixels and splits as RGBA arrays with the axes (y, x, channel).

Each function takes one window and a `step`. An output pixel covers `step` x `step` scene pixels, and shows the first.
"""

import io

import numpy as np
from PIL import Image

from geoload.backends.layer_backend import LayerBackend
from geoload.errors import ArgumentError
from geoload.model.boxes import Box
from geoload.model.splits import Splits
from geoload.model.types import NormalizationMode
from geoload.model.windows import Windows
from geoload.rendering.colors import NODATA_COLOR, get_split_colors
from geoload.rendering.display_bands import select_color_bands
from geoload.rendering.labels import colorize_classes, colorize_values
from geoload.rendering.physical_values import read_physical_values
from geoload.rendering.stretch import ContrastStretch
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Array, FloatArray, IntArray

RENDER_BYTES_PER_PIXEL = 96  # The peak memory while an image is rendered.
NO_SPLIT = -1


class LayerRenderer:
    """Renders one or three bands of a layer at one date."""

    def __init__(self, backend: LayerBackend, band_names: list[str] | None, date_index: int) -> None:
        layer = backend.layer
        is_image = layer.kind == "image"
        if not band_names:
            band_names = select_color_bands(layer) if is_image else layer.bands[:1]
        band_indices = layer.get_band_indices(band_names)
        if len(band_indices) == 3 and len(set(band_indices.tolist())) == 1:
            band_indices = band_indices[:1]
        allowed_band_counts = (1, 3) if is_image else (1,)
        if len(band_indices) not in allowed_band_counts:
            raise ArgumentError(
                f"`bands` has {len(band_indices)} names. Name one, or three of imagery for red, green and blue."
            )
        self._backend = backend
        self._date_index = date_index
        self._band_indices = band_indices
        self.band_names = [layer.bands[index] for index in band_indices]

    def get_stretch(
        self, mode: NormalizationMode, low: float | None = None, high: float | None = None
    ) -> ContrastStretch:
        """Return the contrast stretch of the rendered bands, which is the same for all scenes and dates."""
        return ContrastStretch.from_layer_stats(self._backend, self._band_indices, mode, low, high)

    def render_values(
        self, window: Windows, step: int, mode: NormalizationMode, low: float | None, high: float | None
    ) -> Array:
        """Return the layer's colors, transparent where all rendered bands are missing."""
        values = self._read_values(window, step)
        match self._backend.layer.kind:
            case "classes":
                colors = colorize_classes(values[0])
            case "values":
                colors = colorize_values(values[0], self.get_stretch(mode, low, high))
            case "image":
                colors = self.get_stretch(mode, low, high).compute_intensities(np.moveaxis(values, 0, -1))
        return _convert_to_rgba(colors, ~_find_missing_pixels(values))

    def render_missing_pixels(self, window: Windows, step: int) -> Array:
        """Return an overlay that is opaque at the pixels inside the scene where all rendered bands are missing."""
        is_missing = _find_missing_pixels(self._read_values(window, step))
        scene_index, top, left = window.locations[0].tolist()
        frame_index = self._backend.layer.get_frame_index(scene_index, self._date_index)
        scene_height, scene_width = self._backend.frames.shapes[frame_index].tolist()
        inside_row_count = max(ceil_div(scene_height - top, step), 0)
        inside_column_count = max(ceil_div(scene_width - left, step), 0)
        is_missing[inside_row_count:] = False
        is_missing[:, inside_column_count:] = False
        return _convert_to_rgba(np.array(NODATA_COLOR), is_missing)

    def _read_values(self, window: Windows, step: int) -> FloatArray:
        """Return physical values with the axes (band, y, x), and NaN where one is missing."""
        scene_index, top, left = window.locations[0].tolist()
        height, width = window.size
        frame_index = self._backend.layer.get_frame_index(scene_index, self._date_index)
        box = Box(top, left, top + height, left + width)
        return read_physical_values(self._backend, frame_index, box, self._band_indices, step)


def rasterize_splits(splits: Splits, window: Windows, step: int) -> IntArray:
    """Return the split index of each output pixel, with the axes (y, x), or `NO_SPLIT` where it is in none."""
    scene_index, window_top, window_left = window.locations[0].tolist()
    height, width = window.size
    split_indices = np.full((ceil_div(height, step), ceil_div(width, step)), NO_SPLIT)
    is_in_scene = splits.regions.scenes == scene_index
    relative_boxes = splits.regions.boxes[is_in_scene] - (window_top, window_left, window_top, window_left)
    tops, lefts, bottoms, rights = ceil_div(relative_boxes, step).clip(0, split_indices.shape * 2).T
    region_splits = splits.split_indices[is_in_scene]
    for index in np.flatnonzero((tops < bottoms) & (lefts < rights)):
        split_indices[tops[index] : bottoms[index], lefts[index] : rights[index]] = region_splits[index]
    return split_indices


def render_splits(splits: Splits, window: Windows, step: int) -> Array:
    """Return an overlay of each split's color, transparent where a pixel is in no split."""
    split_indices = rasterize_splits(splits, window, step)
    return _convert_to_rgba(get_split_colors(split_indices), split_indices != NO_SPLIT)


def encode_png(rgba: Array) -> bytes:
    """Return `rgba` as a PNG file, compressed for speed rather than size."""
    file = io.BytesIO()
    Image.fromarray(rgba).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _find_missing_pixels(values: FloatArray) -> Array:
    return np.asarray(np.isnan(values).all(axis=0))


def _convert_to_rgba(colors: Array, is_opaque: Array) -> Array:
    """Return `colors` as uint8 RGBA, with all channels 0 where `is_opaque` is False."""
    rgba = np.full((*is_opaque.shape, 4), 255, np.uint8)
    rgba[..., :3] = (colors * 255).round()
    rgba[~is_opaque] = 0
    return rgba
