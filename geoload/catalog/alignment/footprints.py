"""The join by footprint: a spatial index of files, and the choice among files that cover the same area."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from geoload.catalog.diagnostics import Diagnostics
from geoload.errors import SourceError
from geoload.formats.asset import RasterAsset
from geoload.model.grid import Grid
from geoload.model.scenes import factorize_crs
from geoload.raster.grid_geometry import PIXEL_TOLERANCE, get_bounds, get_search_bounds
from geoload.raster.longitudes import list_x_offsets, shift_bounds
from geoload.utils.arrays import group_indices_by_key
from geoload.utils.types import FloatArray, IntArray


class FootprintIndex:
    """A spatial index of rectangles, which may be in different CRSs."""

    def __init__(self, footprints: Sequence[tuple[str | None, Sequence[float]]]) -> None:
        """Each footprint is a CRS and the bounds (left, bottom, right, top) in it."""
        crs_names, crs_indices = factorize_crs([crs for crs, _ in footprints])
        all_bounds = np.array([bounds for _, bounds in footprints]).reshape(-1, 4)
        self._groups = [
            _SortedFootprints(crs_names[crs_index], indices, all_bounds[indices])
            for crs_index, indices in group_indices_by_key(crs_indices)
        ]

    @classmethod
    def from_assets(cls, assets: Sequence[RasterAsset]) -> Self:
        return cls([(asset.grid.crs, get_bounds(asset.grid)) for asset in assets])

    def find_overlapping(self, grid: Grid) -> list[int]:
        """Return the sorted indices of the footprints that overlap `grid`. Sharing only an edge does not count."""
        indices: set[int] = set()
        for group in self._groups:
            indices.update(group.find_overlapping(grid))
        return sorted(indices)


class _SortedFootprints:
    """The footprints in one CRS, sorted by their left edges for binary search."""

    def __init__(self, crs: str | None, indices: IntArray, bounds: FloatArray) -> None:
        """`bounds` has shape (footprint, 4), and `indices` has the index of each footprint in the `FootprintIndex`."""
        lefts, bottoms, rights, tops = bounds.T
        order = np.argsort(lefts)
        self._crs = crs
        self._indices = indices[order]
        self._lefts = lefts[order]
        self._bottoms = bottoms[order]
        self._rights = rights[order]
        self._tops = tops[order]
        self._cumulative_max_rights = np.maximum.accumulate(self._rights)
        self._extent = [lefts.min().item(), bottoms.min().item(), rights.max().item(), tops.max().item()]

    def find_overlapping(self, grid: Grid) -> list[int]:
        """Return the indices of the overlapping footprints, in any order and possibly repeated."""
        bounds = get_search_bounds(grid, grid.box, self._crs, self._extent)
        if bounds is None:
            return []
        if bounds is self._extent:
            return list(self._indices.tolist())
        search_left, _, search_right, _ = bounds
        margin = PIXEL_TOLERANCE * (search_right - search_left) / max(grid.width, grid.height)
        indices = []
        for x_offset in list_x_offsets(bounds, self._extent, self._crs):
            left, bottom, right, top = np.add(shift_bounds(bounds, x_offset), [margin, margin, -margin, -margin])
            candidates = slice(np.searchsorted(self._cumulative_max_rights, left), np.searchsorted(self._lefts, right))
            overlaps = (
                (self._rights[candidates] > left)
                & (self._bottoms[candidates] < top)
                & (self._tops[candidates] > bottom)
            )
            indices += self._indices[candidates][overlaps].tolist()
        return indices


def select_scene_assets(
    assets: list[RasterAsset],
    grid: Grid,
    scene_id: str | None,
    diagnostics: Diagnostics,
    *,
    is_strict: bool,
    allows_fill: bool = False,
) -> list[int]:
    """Return the indices of the `assets` to read, all of which overlap the scene's `grid`.

    Two files of the same area may be of different dates, so they are an error unless exactly one file is on the
    scene's grid. With `allows_fill`, they are all read, and a later one fills the invalid pixels of an earlier one.
    With `is_strict`, as for labels, a single file on the scene's grid excludes all others.
    """
    same_grid_indices = [index for index, asset in enumerate(assets) if asset.grid == grid]
    if is_strict and len(same_grid_indices) == 1:
        return same_grid_indices
    asset_by_area: dict[object, RasterAsset] = {}
    for asset in assets:
        first_asset = asset_by_area.setdefault(_get_area_key(asset.grid), asset)
        if first_asset is asset:
            continue
        message = f"{asset.file}: has the same footprint as {first_asset.file}"
        if allows_fill:
            diagnostics.add_note(f"{message}, which is read first.")
            continue
        if len(same_grid_indices) == 1:
            return same_grid_indices
        hint = "Put {scene} or {time} in the template."
        if not is_strict:
            hint += " If one fills the gaps of the other, give each its own item in the list `files`."
        raise SourceError(f"{message}, so it is unclear which belongs to scene {scene_id!r}. {hint}", path=asset.file)
    return list(range(len(assets)))


def _get_area_key(grid: Grid) -> tuple[object, ...]:
    """Return the CRS and the bounds, rounded to about a quarter of the longer side, to detect similar footprints."""
    bounds = get_bounds(grid)
    left, bottom, right, top = bounds
    step = 2 ** round(math.log2(max(right - left, top - bottom) / 4))
    return grid.crs, *(round(edge / step) for edge in bounds)
