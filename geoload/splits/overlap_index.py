"""A spatial index that finds the scenes that overlap one scene, without listing every overlapping pair."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from geoload.model.scenes import Scenes
from geoload.splits.bounds import MAX_XY, MIN_XY, get_bounds_sizes
from geoload.splits.overlaps import Footprints, Pairs
from geoload.utils.types import Array, FloatArray

_MAX_CELLS_PER_SCENE_SIDE = 64
_WORLD_CRS_INDEX = -1  # It identifies the cells of `Footprints.world_bounds`.

type _Cell = tuple[int, int, int]  # A CRS index, a column and a row.


class OverlapIndex:
    """A growing set of scenes, indexed by grid cells. It finds the same pairs as `iter_overlapping_pairs`."""

    def __init__(self, scenes: Scenes) -> None:
        self._footprints = Footprints(scenes)
        self._scenes_by_cell: dict[_Cell, list[int]] = {}
        self._cell_size_by_crs = {_WORLD_CRS_INDEX: _choose_cell_size(self._footprints.world_bounds)}
        for crs_index, members in self._footprints.scenes_by_crs.items():
            self._cell_size_by_crs[crs_index] = _choose_cell_size(self._footprints.bounds[members])

    def add_scene(self, scene: int) -> None:
        for cell in self._iter_cells(scene):
            self._scenes_by_cell.setdefault(cell, []).append(scene)

    def find_overlaps(self, scene: int) -> list[int]:
        """Return the added scenes that overlap `scene`, in ascending order."""
        neighbors = {neighbor for cell in self._iter_cells(scene) for neighbor in self._scenes_by_cell.get(cell, ())}
        if not neighbors:
            return []
        candidates = np.array(sorted(neighbors))
        footprints = self._footprints
        has_same_crs = footprints.crs_indices[candidates] == footprints.crs_indices[scene]
        has_intersecting_bounds = np.where(
            has_same_crs,
            _find_intersecting_rows(footprints.bounds[candidates], footprints.bounds[scene]),
            _find_intersecting_rows(footprints.world_bounds[candidates], footprints.world_bounds[scene]),
        )
        candidates = candidates[has_intersecting_bounds]
        pairs = footprints.confirm_pairs(Pairs(np.full_like(candidates, scene), candidates))
        overlapping_scenes: list[int] = pairs.seconds.tolist()
        return overlapping_scenes

    def _iter_cells(self, scene: int) -> Iterator[_Cell]:
        """Yield the cells that the bounds of `scene` overlap, in its CRS and in degrees."""
        footprints = self._footprints
        for crs_index, bounds in (
            (int(footprints.crs_indices[scene]), footprints.bounds[scene]),
            (_WORLD_CRS_INDEX, footprints.world_bounds[scene]),
        ):
            if crs_index in self._cell_size_by_crs and np.isfinite(bounds).all():
                left, bottom, right, top = (bounds // self._cell_size_by_crs[crs_index]).astype(np.int64).tolist()
                yield from product([crs_index], range(left, right + 1), range(bottom, top + 1))


def _choose_cell_size(bounds: FloatArray) -> FloatArray:
    """Return a cell's (width, height, width, height), by which a row of `bounds` can be divided."""
    finite_bounds = bounds[np.isfinite(bounds).all(axis=1)]
    if not len(finite_bounds):
        return np.ones(4)
    sizes = get_bounds_sizes(finite_bounds)
    cell_size = np.maximum(2 * np.median(sizes, axis=0), sizes.max(axis=0) / _MAX_CELLS_PER_SCENE_SIDE)
    return np.tile(cell_size, 2)


def _find_intersecting_rows(bounds: FloatArray, query_bounds: FloatArray) -> Array:
    """Return a boolean array that is True for each row of `bounds` that intersects `query_bounds`."""
    intersects_by_axis = (bounds[:, MIN_XY] < query_bounds[MAX_XY]) & (bounds[:, MAX_XY] > query_bounds[MIN_XY])
    return np.asarray(intersects_by_axis.all(axis=1))
