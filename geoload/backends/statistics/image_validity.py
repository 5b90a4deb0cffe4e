"""The first layer's validity under labels. Batches hold a label only where some band is valid on some date."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.kernels.summary import COUNT
from geoload.model.boxes import Box
from geoload.model.windows import Windows
from geoload.utils.arrays import expand_counts
from geoload.utils.types import Array, FloatArray, IntArray, Shape


def convert_to_scene_windows(backend: LayerBackend, windows: Windows) -> Windows:
    """Return `windows`, which lie on the frames of `backend`, as windows on scenes."""
    if backend.layer.series is None:
        return windows
    scene_indices = backend.layer.series.scene_indices[windows.scene_indices]
    return Windows.from_origins(scene_indices, windows.origins, windows.size, windows.clip_boxes)


def find_complete_tiles(backend: LayerBackend, tile_indices: IntArray, summaries: FloatArray) -> Array:
    """Return whether each tile has a band that is valid throughout the tile's part of the scene."""
    return np.asarray(summaries[..., COUNT].max(axis=1) == count_scene_pixels(backend, tile_indices))


def count_scene_pixels(backend: LayerBackend, tile_indices: IntArray) -> IntArray:
    """Return the number of each tile's pixels that lie inside its scene."""
    windows = backend.tiling.get_windows(tile_indices)
    shapes = np.minimum(backend.frames.shapes[windows.scene_indices] - windows.origins, windows.size)
    return np.asarray(shapes.prod(axis=1))


@dataclass(frozen=True)
class ImageValidity:
    """Reads the validity of `image` without filling the cache.

    `is_complete` tells, for ascending tile indices, which tiles are known to be valid throughout. Those are not read.
    """

    image: LayerBackend
    is_complete: Callable[[IntArray], Array] | None = None

    @classmethod
    def for_labels(
        cls, backend: LayerBackend, image_summaries: Callable[[IntArray], FloatArray] | None = None
    ) -> Self | None:
        """Return the validity under the labels in `backend`, or None if it holds imagery.

        `image_summaries` is for a caller that can read the first layer's summaries without decoding it.
        """
        image = backend.first_layer
        if image is None or backend.layer.kind == "image":
            return None
        if image_summaries is None:
            return cls(image)
        return cls(image, lambda indices: find_complete_tiles(image, indices, image_summaries(indices)))

    def find_tiles_over_invalid(self, labels: LayerBackend, tile_indices: IntArray) -> Array:
        """Return a boolean array that is False for each tile of `labels` that is known to lie over valid pixels."""
        windows = convert_to_scene_windows(labels, labels.tiling.get_windows(tile_indices))
        window_indices, image_tiles = self._pair_with_tiles(windows)
        may_be_invalid = np.full(len(windows), self.image.frames.footprints is not None)  # A mosaic omits tiles.
        may_be_invalid[window_indices[~self._find_complete(image_tiles)]] = True
        return may_be_invalid

    def read_under(self, labels: LayerBackend, tile_indices: IntArray) -> Array:
        """Return a boolean (tile, y, x) array that is True where these tiles of `labels` lie over valid imagery."""
        return self.read_windows(convert_to_scene_windows(labels, labels.tiling.get_windows(tile_indices)))

    def read_windows(self, windows: Windows) -> Array:
        """Return a boolean (window, y, x) array that is True where these windows on scenes have valid imagery."""
        valid_mask = np.zeros((len(windows), *windows.size), np.bool_)
        window_indices, image_tiles = self._pair_with_tiles(windows)
        window_origins = windows.origins
        tile_origins = self.image.tiling.get_windows(image_tiles).origins

        def merge_tile(pair_index: int, tile_mask: Array) -> None:
            window_index = window_indices[pair_index]
            window_box = _create_box(window_origins[window_index], windows.size)
            tile_box = _create_box(tile_origins[pair_index], self.image.tiling.size)
            overlap = tile_box.intersect(window_box)
            assert overlap
            _, *window_slices = overlap.get_slices_in(window_box)
            _, *tile_slices = overlap.get_slices_in(tile_box)
            valid_mask[window_index][*window_slices] |= tile_mask[*tile_slices]

        is_complete = self._find_complete(image_tiles)
        for pair_index in np.flatnonzero(is_complete).tolist():
            merge_tile(pair_index, np.broadcast_to(True, self.image.tiling.size))
        for read_group in self.image.group_tiles_by_read(np.unique(image_tiles[~is_complete])):
            group_mask = self.image.read_validity(read_group)
            for pair_index in np.flatnonzero(np.isin(image_tiles, read_group)).tolist():
                merge_tile(pair_index, group_mask[np.searchsorted(read_group, image_tiles[pair_index])])
        return valid_mask

    def _pair_with_tiles(self, windows: Windows) -> tuple[IntArray, IntArray]:
        """Return a window's index and an image tile's index for each tile of each date under each window."""
        window_indices = np.arange(len(windows))
        series = self.image.layer.series
        if series is not None:
            first_frames = series.frame_offsets[windows.scene_indices]
            window_indices, date_indices = expand_counts(series.frame_offsets[windows.scene_indices + 1] - first_frames)
            frame_indices = first_frames[window_indices] + date_indices
            windows = Windows.from_origins(frame_indices, windows.origins[window_indices], windows.size)
        image_tiles, _ = self.image.tiling.find_overlapping_tiles(windows)
        exists = image_tiles >= 0
        dated_window_indices, _, _ = np.nonzero(exists)
        return window_indices[dated_window_indices], image_tiles[exists]

    def _find_complete(self, image_tiles: IntArray) -> Array:
        if self.is_complete is None or not len(image_tiles):
            return np.zeros(len(image_tiles), np.bool_)
        distinct_tiles, inverse = np.unique(image_tiles, return_inverse=True)
        return np.asarray(self.is_complete(distinct_tiles)[inverse])


def _create_box(origin: IntArray, shape: Shape) -> Box:
    top, left = origin.tolist()
    height, width = shape
    return Box(top, left, top + height, left + width)
