"""Detection of scenes that overlap geographically, also across coordinate reference systems."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from geoload.model.regions import Regions
from geoload.model.scenes import Scenes, factorize_crs
from geoload.raster.grid_geometry import PIXEL_TOLERANCE, are_disjoint, find_covered_box
from geoload.raster.longitudes import compute_wrap_offsets
from geoload.splits.bounds import MAX_X, MAX_Y, MIN_X, MIN_Y, X_RANGE, Y_RANGE, compute_bounds, get_bounds_sizes
from geoload.utils.arrays import expand_counts, group_indices_by_key
from geoload.utils.types import Array, FloatArray, IntArray

_WORLD_CRS = "EPSG:4326"
_INSET_SIGNS = np.array([1, 1, -1, -1])  # Adding a positive multiple of this shrinks a box or bounds.
_ROTATION_COEFFICIENTS = [1, 3]  # The columns b and d of `Scenes.transforms`.
_REPROJECTION_MARGIN_FRACTION = 0.02  # Reprojected edges bend, and so extend beyond the bounds of their corners.
_MAX_STRIPS_PER_SCENE = 1000


class Pairs(NamedTuple):
    """Pairs of indices, as two arrays of equal length."""

    firsts: IntArray
    seconds: IntArray

    def select_pairs(self, mask: Array) -> "Pairs":
        return Pairs(self.firsts[mask], self.seconds[mask])

    def map_indices(self, values: Array) -> "Pairs":
        """Return the pairs with each index replaced by that item of `values`."""
        return Pairs(values[self.firsts], values[self.seconds])

    def compare_unequal(self, values: Array) -> Array:
        """Return a boolean array that is True for each pair whose items of `values` differ."""
        return np.asarray(values[self.firsts] != values[self.seconds])


class Footprints:
    """The bounds of each scene in its CRS and, if there are several CRSs, in degrees. Unknown bounds are NaN."""

    def __init__(self, scenes: Scenes) -> None:
        self._scenes = scenes
        self._is_rotated = np.asarray(scenes.transforms[:, _ROTATION_COEFFICIENTS].any(axis=1))
        crs_names, self.crs_indices = factorize_crs(scenes.crs)
        self.scenes_by_crs = {
            crs_index: members
            for crs_index, members in group_indices_by_key(self.crs_indices)
            if crs_names[crs_index] is not None
        }
        regions = Regions.from_scenes(scenes)
        corners = scenes.compute_corners(regions.scenes, regions.boxes + PIXEL_TOLERANCE * _INSET_SIGNS)
        self.bounds = compute_bounds(corners)
        self.world_bounds = np.full((len(scenes), 4), np.nan)
        if len(self.scenes_by_crs) > 1:
            for crs_index, members in self.scenes_by_crs.items():
                self.world_bounds[members] = _compute_world_bounds(corners[members], str(crs_names[crs_index]))

    def iter_candidates(self) -> Iterator[Pairs]:
        """Yield the pairs of scenes whose bounds intersect."""
        for members in self.scenes_by_crs.values():
            for pairs in _iter_intersecting_bounds(self.bounds[members]):
                yield pairs.map_indices(members)
        located_scenes = np.flatnonzero(np.isfinite(self.world_bounds).all(axis=1))
        for pairs in _iter_intersecting_bounds(self.world_bounds[located_scenes]):
            scene_pairs = pairs.map_indices(located_scenes)
            yield scene_pairs.select_pairs(scene_pairs.compare_unequal(self.crs_indices))

    def confirm_pairs(self, candidates: Pairs) -> Pairs:
        """Return the `candidates` that overlap. The bounds of a rotated or reprojected scene extend beyond it."""
        firsts, seconds = candidates
        is_reprojected = candidates.compare_unequal(self.crs_indices)
        is_confirmed = np.ones(len(firsts), np.bool_)
        for index in np.flatnonzero(is_reprojected | self._is_rotated[firsts] | self._is_rotated[seconds]):
            is_confirmed[index] = self._are_overlapping(firsts[index], seconds[index])
        return candidates.select_pairs(is_confirmed)

    def _are_overlapping(self, first_scene: int, second_scene: int) -> bool:
        first_grid = self._scenes[first_scene].grid
        second_grid = self._scenes[second_scene].grid
        if not find_covered_box(first_grid, second_grid) or not find_covered_box(second_grid, first_grid):
            return False
        if first_grid.control_points and second_grid.control_points:
            return not are_disjoint(first_grid, second_grid)
        return True


def iter_overlapping_pairs(scenes: Scenes, is_relevant: Callable[[Pairs], Array]) -> Iterator[Pairs]:
    """Yield the pairs of scenes that overlap, some of them more than once. Scenes that only touch do not overlap.

    `is_relevant` returns a mask that is True for the candidate pairs to test, which saves projecting the others.
    """
    footprints = Footprints(scenes)
    for candidates in footprints.iter_candidates():
        yield footprints.confirm_pairs(candidates.select_pairs(is_relevant(candidates)))


def find_representatives(scenes: Scenes, members: IntArray, *columns: Array) -> IntArray:
    """Return for each member the first member that has the same grid and the same value in each of `columns`."""
    _, crs_indices = factorize_crs([scenes.crs[scene] for scene in members.tolist()])
    member_columns = [column[members] for column in columns]
    rows = np.column_stack([scenes.transforms[members], scenes.shapes[members], *member_columns, crs_indices])
    _, first_indices, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return members[first_indices[inverse.ravel()]]


def select_distinct_grids(scenes: Scenes, members: IntArray, *columns: Array) -> IntArray:
    """Return the distinct results of `find_representatives`, in ascending order."""
    return np.unique(find_representatives(scenes, members, *columns))


def _iter_intersecting_bounds(bounds: FloatArray) -> Iterator[Pairs]:
    """Yield the pairs of rows of a bounds table that intersect, by a sweep along x within horizontal strips.

    A row has one entry for each strip that it overlaps. The entries are sorted by strip and then by minimum x, so an
    entry need only be compared with its successors until one starts beyond its maximum x.
    """
    if len(bounds) < 2:
        return
    heights = bounds[:, MAX_Y] - bounds[:, MIN_Y]
    strip_height = max(2 * np.median(heights), heights.max() / _MAX_STRIPS_PER_SCENE)
    first_strips, last_strips = (bounds[:, Y_RANGE] // strip_height).astype(np.int64).T
    row_by_entry, strip_offsets = expand_counts(last_strips - first_strips + 1)
    strip_by_entry = first_strips[row_by_entry] + strip_offsets
    order = np.lexsort([bounds[row_by_entry, MIN_X], strip_by_entry])
    row_by_entry = row_by_entry[order]
    strip_by_entry = strip_by_entry[order]
    min_xs, min_ys, max_xs, max_ys = bounds[row_by_entry].T
    entry_count = len(row_by_entry)
    entries = np.arange(entry_count)
    for distance in range(1, entry_count):
        entries = entries[entries + distance < entry_count]
        successors = entries + distance
        is_in_same_strip = strip_by_entry[successors] == strip_by_entry[entries]
        entries = entries[is_in_same_strip & (min_xs[successors] < max_xs[entries])]
        if not len(entries):
            return
        successors = entries + distance
        intersects = (min_ys[successors] < max_ys[entries]) & (max_ys[successors] > min_ys[entries])
        yield Pairs(entries, successors).select_pairs(intersects).map_indices(row_by_entry)


def _compute_world_bounds(corners: FloatArray, crs: str) -> FloatArray:
    """Return the bounds in degrees of `corners`. A scene that crosses the antimeridian spans all longitudes."""
    from geoload.raster.projection import project_points  # It loads GDAL.

    points = project_points(corners.reshape(-1, 2), crs, _WORLD_CRS).reshape(corners.shape)
    bounds = compute_bounds(points)
    crosses_antimeridian = bounds[:, MAX_X] - bounds[:, MIN_X] > 180
    bounds[:, X_RANGE] += compute_wrap_offsets(bounds[:, [MIN_X]], -180, 360)
    bounds[crosses_antimeridian | (bounds[:, MAX_X] > 180), X_RANGE] = (-180, 180)
    shorter_sides = get_bounds_sizes(bounds).min(axis=1, keepdims=True)
    bounds -= _REPROJECTION_MARGIN_FRACTION * _INSET_SIGNS * shorter_sides
    return bounds
