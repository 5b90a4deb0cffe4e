"""The search of a layer for a collar: a border of fill around the imagery. `collars` examines each tile."""

from collections.abc import Callable, Iterator

import numpy as np

from geoload.backends.statistics.collars import (
    MIN_COLLAR_FRACTION,
    SIDE_OFFSETS,
    TilePixels,
    has_exact_collar,
    has_fill_on_sides,
    measure_ringing,
)
from geoload.backends.statistics.image_validity import count_scene_pixels
from geoload.backends.statistics.tile_inspector import TileInspector
from geoload.kernels.summary import COUNT, M2, MAX, MEAN, MIN
from geoload.model.tiling import NO_TILE
from geoload.model.windows import Windows
from geoload.utils.types import Array, FloatArray, IntArray

# Lossy compression leaves valid values at most this far from a tagged fill value.
MAX_RINGING_MINIMUM = 2
_SIDE_COUNT = len(SIDE_OFFSETS)


class CollarSearch:
    """Searches suspect tiles for a collar of `fill_value`.

    `summaries` is (tile, band, field) for `tile_indices`. For a layer with one band, `is_imagery` decides from a frame
    index and a tile's valid values whether that tile is examined.
    """

    def __init__(
        self,
        inspector: TileInspector,
        fill_value: int,
        tile_indices: IntArray,
        summaries: FloatArray,
        is_imagery: Callable[[int, Array], bool],
    ) -> None:
        self._inspector = inspector
        self._backend = inspector.backend
        self._fill_value = fill_value
        self._tile_indices = tile_indices
        self._summaries = summaries
        self._is_imagery = is_imagery
        self._is_on_edge = self._find_edge_sides(self._backend.tiling.get_windows(tile_indices)).any(axis=1)
        self._min_deviations = bound_deviations(summaries, fill_value)
        is_constant = (summaries[..., MIN] == summaries[..., MAX]).all(axis=1)
        self._is_all_fill = is_constant & (self._min_deviations == 0)
        # A collar that is wider than a tile ends in a tile that is not on the scene's edge.
        self._is_wide = bool((self._is_all_fill & self._is_on_edge).any())
        self._fill_tiles = tile_indices[self._is_all_fill & self._is_wide]
        self._fill_tile_set = set(self._fill_tiles.tolist())

    def iter_collar_tiles(self, max_tile_count: int | None) -> Iterator[tuple[int, int]]:
        """Yield the frame index and the ringing of each tile that shows a collar's boundary."""
        candidates = self._select_candidates(max_tile_count)
        for frame_index, ringing in self._inspector.inspect_tiles(candidates, self._measure_collar):
            if ringing is not None:
                yield frame_index, ringing

    def _select_candidates(self, max_tile_count: int | None) -> IntArray:
        """Return the `max_tile_count` likeliest tiles, and as many neighbors of tiles that hold only fill."""
        scene_pixel_counts = count_scene_pixels(self._backend, self._tile_indices)
        has_invalid_pixels = self._summaries[..., COUNT].min(axis=1) < scene_pixel_counts
        fractions = _bound_fill_fractions(self._summaries, self._fill_value)
        may_hold_fill = (self._min_deviations == 0) & (fractions >= MIN_COLLAR_FRACTION)
        is_candidate = may_hold_fill & (self._is_on_edge | has_invalid_pixels | self._is_wide)
        if self._backend.dtype == np.uint8:
            is_candidate |= has_invalid_pixels & (self._min_deviations <= MAX_RINGING_MINIMUM)
        is_candidate &= ~self._is_all_fill
        order = np.argsort(-fractions, kind="stable")
        candidates = self._tile_indices[order[is_candidate[order]]]
        # A collar may also end exactly between two tiles.
        neighbors = np.setdiff1d(self._find_neighbors(self._fill_tiles), np.append(self._fill_tiles, NO_TILE))
        return np.union1d(candidates[:max_tile_count], neighbors[:max_tile_count])

    def _measure_collar(self, tile_index: int, values: Array, valid_mask: Array) -> int | None:
        """Return the ringing of the tile's collar, which is 0 for an exact one, or None if the tile has no collar."""
        if not self._is_wide and not has_fill_on_sides(values, valid_mask, self._fill_value):
            return None
        tile_indices = np.array([tile_index])
        window = self._backend.tiling.get_windows(tile_indices)
        frame_index = window.scene_indices[0]
        if len(values) == 1 and not self._is_imagery(frame_index, values[valid_mask]):
            return None
        borders_fill = np.zeros(_SIDE_COUNT, np.bool_)
        if self._fill_tile_set:
            borders_fill[:] = [neighbor in self._fill_tile_set for neighbor in self._find_neighbors(tile_indices)[0]]
        tile = TilePixels(
            values=values,
            valid_mask=valid_mask,
            full_side_length=int(np.minimum(self._backend.frames.shapes[frame_index], window.size).min()),
            is_outer_side=self._find_edge_sides(window)[0] | self._is_wide | (not valid_mask.all()),
            borders_fill=borders_fill,
        )
        if values.dtype == np.uint8:
            ringing = measure_ringing(tile, self._fill_value)
            if ringing:
                return ringing
        return 0 if has_exact_collar(tile, self._fill_value) else None

    def _find_edge_sides(self, tiles: Windows) -> Array:
        """Return a boolean (tile, side) array that is True for the sides on the scene's edge."""
        is_first = tiles.origins == 0
        is_last = tiles.origins + tiles.size >= self._backend.frames.shapes[tiles.scene_indices]
        return np.stack([is_first, is_last], axis=2).reshape(-1, _SIDE_COUNT)

    def _find_neighbors(self, tile_indices: IntArray) -> IntArray:
        """Return the index of the tile beyond each side as (tile, side), with `NO_TILE` where there is none."""
        if not len(tile_indices):
            return np.empty((0, _SIDE_COUNT), np.int64)
        tiling = self._backend.tiling
        tiles = tiling.get_windows(tile_indices)
        origins = (tiles.origins[:, None] + SIDE_OFFSETS * tiling.size).reshape(-1, 2)
        neighbors = Windows.from_origins(tiles.scene_indices.repeat(_SIDE_COUNT), origins, tiling.size)
        neighbor_indices, _ = tiling.find_overlapping_tiles(neighbors)
        return neighbor_indices.reshape(-1, _SIDE_COUNT)


def bound_deviations(summaries: FloatArray, fill_value: int) -> FloatArray:
    """Return, for each tile, a lower bound for the largest distance from `fill_value` that any pixel has in a band."""
    deviations = np.maximum(summaries[..., MIN] - fill_value, fill_value - summaries[..., MAX]).clip(min=0)
    has_data = summaries[..., COUNT] > 0
    return np.where(has_data.any(axis=1), deviations.max(axis=1, where=has_data, initial=0), np.inf)


def _bound_fill_fractions(summaries: FloatArray, fill_value: int) -> FloatArray:
    """Return Cantelli's upper bound for the fraction of each tile's valid pixels that equal `fill_value`."""
    variances = summaries[..., M2] / np.maximum(summaries[..., COUNT], 1)
    mean_squares = variances + (summaries[..., MEAN] - fill_value) ** 2
    is_defined = (summaries[..., COUNT] > 0) & (mean_squares > 0)
    return np.asarray(np.divide(variances, mean_squares, out=np.ones_like(variances), where=is_defined).min(axis=1))
