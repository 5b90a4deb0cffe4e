"""Reading a raster onto a scene's grid. A raster whose pixels coincide with the scene's is never interpolated.

Values and validity masks are (band, y, x). A mask is True for valid values, and is None if all values are valid.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from affine import Affine

from geoload.formats.asset import RasterAsset
from geoload.formats.block_cache import read_cached_box
from geoload.formats.pixels import read_box
from geoload.kernels.upsample import upsample_bilinear
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.model.types import Resampling
from geoload.raster.grid_geometry import compute_relative_transform, is_pixel_aligned, list_wrapped_grids
from geoload.raster.warp import warp_asset
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, FloatArray, IntArray

_MAX_UPSAMPLING_STEP = 1 / 0.95  # In source pixels per target pixel. Beyond this, GDAL widens its kernel.
_EDGE_EPSILON = 1e-7  # A center that lies on the edge between two source pixels, within rounding, takes the second.


class _AxisSamples(NamedTuple):
    """Along one axis, the target pixels whose centers lie inside the source."""

    target_slice: slice  # Their range within the target box.
    centers: FloatArray  # Their centers, in source pixels.
    source_indices: IntArray  # The source pixel that contains each center.


def read_onto_grid(asset: RasterAsset, grid: Grid, box: Box, resampling: Resampling, out: Array) -> Array | None:
    """Fill `out` with the values of `asset` in a box inside `grid`, and return their validity mask."""
    if out.dtype != asset.dtype:
        values = allocate_pooled_array(out.shape, asset.dtype)
        valid_mask = read_onto_grid(asset, grid, box, resampling, values)
        out[...] = values
        return valid_mask
    if asset.grid == grid:
        return read_box(asset, box, out)
    # A geographic asset may overlap the grid at several longitudes that are 360 degrees apart.
    first_grid, *wrapped_grids = list_wrapped_grids(asset.grid, grid)
    valid_mask = _resample_asset(replace(asset, grid=first_grid), grid, box, resampling, out)
    for wrapped_grid in wrapped_grids:
        if valid_mask is None or valid_mask.all():
            break
        values = allocate_pooled_array(out.shape, out.dtype)
        wrapped_mask = _resample_asset(replace(asset, grid=wrapped_grid), grid, box, resampling, values)
        is_new = ~valid_mask if wrapped_mask is None else wrapped_mask & ~valid_mask
        np.copyto(out, values, where=is_new)
        valid_mask |= is_new
    return valid_mask


def _resample_asset(asset: RasterAsset, grid: Grid, box: Box, resampling: Resampling, out: Array) -> Array | None:
    """Fill `out` by the cheapest method that gives GDAL's result: a plain read, separable sampling, or a warp."""
    transform = compute_relative_transform(grid, asset.grid)
    if transform == Affine.identity() and asset.grid.box == grid.box:
        return read_box(asset, box, out)
    if is_pixel_aligned(transform):
        resampling = "nearest"
    if transform is not None and _is_separable_upsampling(transform) and resampling in ("nearest", "bilinear"):
        return _resample_separably(asset, transform, box, resampling == "bilinear", out)
    return warp_asset(asset, grid, box, resampling, out)


def _is_separable_upsampling(transform: Affine) -> bool:
    """Return whether `transform`, from target to source pixels, neither rotates nor reduces the resolution."""
    return bool(transform.b == transform.d == 0 and max(abs(transform.a), abs(transform.e)) <= _MAX_UPSAMPLING_STEP)


def _resample_separably(asset: RasterAsset, transform: Affine, box: Box, is_bilinear: bool, out: Array) -> Array | None:
    """Fill `out` one axis at a time. A pixel is valid if the source pixel that contains its center is."""
    rows = _compute_axis_samples(box.top, box.bottom, transform.e, transform.f, asset.grid.height)
    columns = _compute_axis_samples(box.left, box.right, transform.a, transform.c, asset.grid.width)
    if rows is None or columns is None:
        out[...] = 0
        return np.zeros(out.shape, np.bool_)
    nearest_box = Box(
        top=int(rows.source_indices.min()),
        left=int(columns.source_indices.min()),
        bottom=int(rows.source_indices.max()) + 1,
        right=int(columns.source_indices.max()) + 1,
    )
    source_box = nearest_box.expand(1 if is_bilinear else 0).intersect(asset.grid.box)
    assert source_box
    source_values, source_mask = read_cached_box(asset, source_box)

    def take_nearest(array: Array) -> Array:
        if transform.a == transform.e == 1 and source_box == nearest_box:
            return array
        array = array.take(columns.source_indices - source_box.left, axis=2)
        return np.asarray(array.take(rows.source_indices - source_box.top, axis=1))

    target_slices = (slice(None), rows.target_slice, columns.target_slice)
    covers_box = (len(rows.centers), len(columns.centers)) == box.shape
    if not covers_box:
        out[...] = 0
    if is_bilinear:
        source_origin = (source_box.top, source_box.left)
        upsample_bilinear(source_values, source_mask, rows.centers, columns.centers, source_origin, out[target_slices])
    else:
        out[target_slices] = take_nearest(source_values)
    if source_mask is None and covers_box:
        return None
    valid_mask = np.zeros(out.shape, np.bool_)
    valid_mask[target_slices] = True if source_mask is None else take_nearest(source_mask)
    return valid_mask


def _compute_axis_samples(start: int, stop: int, step: float, origin: float, source_length: int) -> _AxisSamples | None:
    """Map the target pixels from `start` to `stop` into the source. Return None if all lie outside it."""
    centers = (np.arange(start, stop) + 0.5) * step + origin
    source_indices = np.floor(centers + _EDGE_EPSILON).astype(np.int64)
    target_indices = np.flatnonzero((source_indices >= 0) & (source_indices < source_length))
    if not len(target_indices):
        return None
    target_slice = slice(target_indices[0], target_indices[-1] + 1)
    return _AxisSamples(target_slice, centers[target_indices], source_indices[target_indices])
