"""A regular grid of tiles over many scenes, computed by index arithmetic."""

import numpy as np

from geoload.model.boxes import BOTTOM_RIGHT, TOP_LEFT
from geoload.model.regions import Regions
from geoload.model.scenes import Scenes
from geoload.model.windows import Windows
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import IntArray, Shape

NO_TILE = -1


class Tiling:
    """Tiles of `size` at every `stride`, indexed by scene, then row, then column. The last ones may overhang.

    A mosaic has only the tiles that overlap one of its footprints. A tile's dense index is the index that it would have
    if none were omitted.
    """

    def __init__(self, scenes: Scenes | Regions, size: Shape, stride: Shape | None = None) -> None:
        self.size = size
        self.stride = stride or size
        shapes = scenes.shapes
        covering_counts = ceil_div(np.maximum(shapes - size, 0), self.stride) + 1
        starting_inside_counts = ceil_div(shapes, self.stride)
        self._grid_shapes: IntArray = np.minimum(covering_counts, starting_inside_counts)  # (scene, 2): rows, columns
        self._scene_offsets: IntArray = np.concatenate([[0], np.cumsum(self._grid_shapes.prod(axis=1))])
        self._has_one_tile_per_scene = bool((self._grid_shapes == 1).all())  # This avoids a slow search among chips.
        self._dense_indices: IntArray | None = None
        if isinstance(scenes, Scenes) and scenes.footprints is not None:
            self._dense_indices = self._find_occupied_tiles(scenes.footprints)

    def __len__(self) -> int:
        if self._dense_indices is not None:
            return len(self._dense_indices)
        return int(self._scene_offsets[-1])

    def get_windows(self, tile_indices: IntArray) -> Windows:
        """Return the window that each tile covers."""
        dense_indices = tile_indices if self._dense_indices is None else self._dense_indices[tile_indices]
        if self._has_one_tile_per_scene:
            scene_indices = dense_indices
        else:
            scene_indices = np.searchsorted(self._scene_offsets, dense_indices, side="right") - 1
        _, column_counts = self._grid_shapes.T
        rows, columns = np.divmod(dense_indices - self._scene_offsets[scene_indices], column_counts[scene_indices])
        row_stride, column_stride = self.stride
        return Windows(np.stack([scene_indices, rows * row_stride, columns * column_stride], axis=1), self.size)

    def find_overlapping_tiles(self, windows: Windows) -> tuple[IntArray, IntArray]:
        """Return the tiles under each window, and the window's offset (window, 2) in the first of them.

        The tile indices have shape (window, tile row, tile column), with `NO_TILE` where a window has none. This
        requires `stride == size`.
        """
        scene_indices = windows.scene_indices
        first_tiles, offsets = np.divmod(windows.origins, self.size)
        extents = windows.size if windows.extents is None else windows.extents
        spans = (offsets + extents - 1) // self.size + 1
        # Each of these has shape (window, 1).
        first_rows, first_columns = first_tiles.T[..., None]
        row_spans, column_spans = spans.T[..., None]
        row_counts, column_counts = self._grid_shapes.take(scene_indices, axis=0).T[..., None]

        row_steps = np.arange(row_spans.max())
        column_steps = np.arange(column_spans.max())
        rows = first_rows + row_steps
        columns = first_columns + column_steps
        row_exists = (rows >= 0) & (rows < row_counts) & (row_steps < row_spans)
        column_exists = (columns >= 0) & (columns < column_counts) & (column_steps < column_spans)
        row_starts = self._scene_offsets[scene_indices, None] + rows * column_counts
        tile_indices = row_starts[:, :, None] + columns[:, None, :]
        tile_exists = row_exists[:, :, None] & column_exists[:, None, :]
        if self._dense_indices is not None:
            sparse_indices = np.searchsorted(self._dense_indices, tile_indices).clip(max=len(self) - 1)
            tile_exists &= self._dense_indices[sparse_indices] == tile_indices
            tile_indices = sparse_indices
        return np.where(tile_exists, tile_indices, NO_TILE), offsets

    def _find_occupied_tiles(self, footprints: IntArray) -> IntArray:
        """Return the sorted dense indices of the tiles that overlap a footprint. All dates have the same tiles."""
        grid_shape = self._grid_shapes[0]
        _, column_count = grid_shape
        starts = np.maximum((footprints[:, TOP_LEFT] - self.size) // self.stride + 1, 0)
        stops = np.minimum(ceil_div(footprints[:, BOTTOM_RIGHT], self.stride), grid_shape)
        tiles_by_footprint = [
            (np.arange(top, bottom)[:, None] * column_count + np.arange(left, right)).ravel()
            for top, left, bottom, right in np.hstack([starts, stops]).tolist()
        ]
        return np.ravel(self._scene_offsets[:-1, None] + np.unique(np.concatenate(tiles_by_footprint)))
