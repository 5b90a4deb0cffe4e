"""Reprojecting, rotating and downsampling a raster through GDAL's warper.

The warper's results depend on the box that is requested. So only cells at fixed positions in the scene are requested,
with one kernel size for the entire file.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from affine import Affine
from rasterio.enums import Resampling as GdalResampling
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT

from geoload.formats.asset import RasterAsset
from geoload.formats.block_cache import read_cached_box
from geoload.formats.gdal import create_gdal_environment
from geoload.formats.pixels import Pixels
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.model.types import Resampling
from geoload.raster.grid_geometry import (
    enclose_boxes,
    find_covered_box,
    list_projected_boxes,
    list_wrapped_grids,
    transform_pixel_points,
)
from geoload.raster.longitudes import get_x_period
from geoload.utils.types import Array

_MAX_CELL_SIDE = 256
_MAX_SOURCE_VALUE_COUNT = 1 << 24
_KERNEL_RADIUS_BY_RESAMPLING = {"cubic": 2, "lanczos": 3}  # In pixels. Other kernels have a radius of 1.
_KERNEL_MARGIN = 2  # In source pixels, beyond the kernel's radius.
_READ_MARGIN = 4  # In source pixels, beyond the margin of the cells that are read together.
_PROJECTION_TOLERANCE = 1e-6  # In pixels. GDAL's default is 0.125.
_PLACEHOLDER_CRS = 'LOCAL_CS["none"]'


class _Steps(NamedTuple):
    """How many source columns and rows one target pixel spans, and at least 1."""

    x: float
    y: float


def warp_asset(
    asset: RasterAsset,
    grid: Grid,
    box: Box,
    resampling: Resampling,
    out: Array,
    max_source_value_count: int = _MAX_SOURCE_VALUE_COUNT,
) -> Array:
    """Fill `out`, which is (band, y, x), with `asset` in a box of `grid`. Return a mask that is True where it is valid.

    `max_source_value_count` bounds the number of source values that are in memory at once.
    """
    return _Warper(asset, grid, box, resampling, out, max_source_value_count).fill_box()


class _Warper:
    """The state of one call of `warp_asset`."""

    def __init__(
        self, asset: RasterAsset, grid: Grid, box: Box, resampling: Resampling, out: Array, max_source_value_count: int
    ) -> None:
        self._asset = asset
        self._grid = grid
        self._box = box
        self._resampling = resampling
        self._out = out
        self._max_source_value_count = max_source_value_count
        self._valid_mask = np.zeros(out.shape, np.bool_)
        self._steps = _compute_steps(grid, asset.grid)
        self._margin = math.ceil(max(self._steps) * _KERNEL_RADIUS_BY_RESAMPLING.get(resampling, 1)) + _KERNEL_MARGIN

    def fill_box(self) -> Array:
        """Fill the output, and return its validity mask."""
        self._out[...] = 0
        side = self._compute_cell_side()
        cells = [clipped for cell in self._box.list_cells((side, side)) if (clipped := cell.intersect(self._grid.box))]
        self._fill_cells(cells)
        return self._valid_mask

    def _compute_cell_side(self) -> int:
        """Return the largest power of two, up to `_MAX_CELL_SIDE`, for which the source of a cell fits in memory."""
        max_side = math.sqrt(self._max_source_value_count / len(self._out)) / max(self._steps)
        return min(_MAX_CELL_SIDE, 1 << max(0, math.floor(math.log2(max_side))))

    def _fill_cells(self, cells: list[Box]) -> None:
        """Fill `cells`, which are in row-major order, from one source read, or in halves if that is too large."""
        enclosing_box = enclose_boxes(cells)
        source_boxes = list_projected_boxes(enclosing_box, self._grid, self._asset.grid, self._margin + _READ_MARGIN)
        source_value_count = sum(source_box.area for source_box in source_boxes) * len(self._out)
        if source_value_count > self._max_source_value_count and len(cells) > 1:
            middle = len(cells) // 2
            self._fill_cells(cells[:middle])
            self._fill_cells(cells[middle:])
            return
        for source_box in source_boxes:
            source_pixels = read_cached_box(self._asset, source_box)
            for cell in cells:
                self._fill_cell(cell, source_box, source_pixels)

    def _fill_cell(self, cell: Box, source_box: Box, source_pixels: Pixels) -> None:
        """Warp onto `cell` the part of `source_pixels` that it needs, and keep the values that are not yet filled."""
        output_box = cell.intersect(self._box)
        if output_box is None:
            return
        out = self._out[output_box.get_slices_in(self._box)]
        valid_mask = self._valid_mask[output_box.get_slices_in(self._box)]
        cell_grid = _crop_grid(self._grid, cell)
        for projected_box in list_projected_boxes(cell, self._grid, self._asset.grid, self._margin):
            needed_box = projected_box.intersect(source_box)
            if needed_box is None:
                continue
            source_slices = needed_box.get_slices_in(source_box)
            values = source_pixels.values[source_slices].astype(np.result_type(out.dtype, np.float32))
            if source_pixels.valid_mask is not None:
                values[~source_pixels.valid_mask[source_slices]] = np.nan
            for source_grid in _list_source_grids(_crop_grid(self._asset.grid, needed_box), cell_grid):
                cell_values = _warp_values(values, source_grid, cell_grid, self._resampling, self._steps)
                warped_values = cell_values[output_box.get_slices_in(cell)]
                is_new = np.isfinite(warped_values) & ~valid_mask
                np.copyto(out, _round_for_dtype(warped_values, out.dtype), casting="unsafe", where=is_new)
                valid_mask |= is_new


@functools.lru_cache(maxsize=256)
def _compute_steps(grid: Grid, source_grid: Grid) -> _Steps:
    """Return the steps at the center of the area where the two grids overlap."""
    box = find_covered_box(grid, source_grid) or grid.box
    center = np.array([box.left + box.right, box.top + box.bottom]) / 2
    points = transform_pixel_points(center + np.array([(0, 0), (1, 0), (0, 1)]), grid, source_grid)
    if not np.isfinite(points).all():
        return _Steps(1, 1)
    column_step, row_step = points[1:] - points[0]
    return _Steps(*np.maximum(np.hypot(column_step, row_step), 1).round(6).tolist())


def _list_source_grids(source_grid: Grid, target_grid: Grid) -> list[Grid]:
    """Return `source_grid` at each longitude where the warper may look for it, since the warper does not wrap.

    Between geographic CRSs, PROJ may keep the longitudes of `target_grid`. Otherwise it gives them from -180 to 180.
    """
    period = get_x_period(source_grid.crs, source_grid.transform.c)
    if not period:
        return [source_grid]
    grids = list_wrapped_grids(source_grid, target_grid)
    if source_grid.crs != target_grid.crs:
        world_grid = replace(source_grid, transform=Affine(period, 0, -period / 2, 0, 1, 0), width=1)
        grids += list_wrapped_grids(source_grid, world_grid)
    return list(dict.fromkeys(grids))


def _crop_grid(grid: Grid, box: Box) -> Grid:
    """Return the grid of `box`, with a placeholder if `grid` has no CRS, since the warper needs one."""
    height, width = box.shape
    transform = grid.transform @ Affine.translation(box.left, box.top)
    return Grid(crs=grid.crs or _PLACEHOLDER_CRS, transform=transform, height=height, width=width)


def _warp_values(values: Array, source_grid: Grid, target_grid: Grid, resampling: Resampling, steps: _Steps) -> Array:
    """Warp floating-point (band, y, x) values, in which NaN is invalid.

    Only bands with equal validity are warped together, since GDAL treats a pixel as valid if any band is.
    """
    band_indices_by_mask: dict[bytes, list[int]] = {}
    for band_index, band_values in enumerate(values):
        is_invalid = np.isnan(band_values)
        if not is_invalid.all():
            band_indices_by_mask.setdefault(np.packbits(is_invalid).tobytes(), []).append(band_index)
    warped_values = np.full((len(values), target_grid.height, target_grid.width), np.nan, values.dtype)
    for band_indices in band_indices_by_mask.values():
        warped_values[band_indices] = _run_warper(values[band_indices], source_grid, target_grid, resampling, steps)
    return warped_values


def _run_warper(values: Array, source_grid: Grid, target_grid: Grid, resampling: Resampling, steps: _Steps) -> Array:
    profile = {"count": len(values), "dtype": values.dtype, "nodata": np.nan, "interleave": "band"}
    warp_options = {"XSCALE": 1 / steps.x, "YSCALE": 1 / steps.y, "UNIFIED_SRC_NODATA": "YES", "SOURCE_EXTRA": 2}
    with create_gdal_environment(), MemoryFile() as memory_file:
        with memory_file.open(
            "GTiff", source_grid.width, source_grid.height, transform=source_grid.transform, **profile
        ) as raster:
            raster.write(values)
        with (
            memory_file.open() as raster,
            WarpedVRT(
                raster,
                src_crs=source_grid.crs,
                resampling=GdalResampling[resampling],
                tolerance=_PROJECTION_TOLERANCE,
                crs=target_grid.crs,
                transform=target_grid.transform,
                height=target_grid.height,
                width=target_grid.width,
                **warp_options,
            ) as warped_raster,
        ):
            return np.asarray(warped_raster.read())


def _round_for_dtype(values: Array, dtype: np.dtype) -> Array:
    """Return finite values that can be cast to `dtype`. For an integer dtype they are rounded half up and clipped."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    if dtype.kind == "f":
        return values
    limits = np.iinfo(dtype)
    # The maximum of a 64-bit integer type rounds up as a float, so clip just below its successor.
    max_value = np.nextafter(limits.max + 1.0, 0)
    return np.asarray(np.floor(values.astype(np.float64) + 0.5).clip(limits.min, max_value))
