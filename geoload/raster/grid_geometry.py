"""Locating one grid on another. GDAL is imported only if their CRSs differ.

Points are (point, xy). Bounds are left, bottom, right and top in the units of a CRS.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from affine import Affine

from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.longitudes import compute_wrap_offsets, get_x_period, list_x_offsets, shift_bounds
from geoload.utils.types import FloatArray

MAX_PIXEL_COUNT = 2**37  # The limit for a scene, and for the part of a file that a scene reads.
PIXEL_TOLERANCE = 0.01  # A difference between two grids of less than this fraction of a pixel is rounding error.
_MIN_OVERLAP_PIXELS = 0.5
_MIN_WRAP_FRACTION = 0.501  # A point that is farther than this fraction of a period from the centroid has wrapped.


def apply_affine(transform: Affine, points: FloatArray) -> FloatArray:
    a, b, c, d, e, f = transform[:6]
    x, y = points.T
    return np.stack([a * x + b * y + c, d * x + e * y + f], axis=1)


def get_corner_points(box: Box) -> FloatArray:
    return np.array([(x, y) for x in (box.left, box.right) for y in (box.top, box.bottom)], np.float64)


def enclose_boxes(boxes: Sequence[Box]) -> Box:
    """Return the smallest box that contains all of `boxes`, of which there is at least one."""
    tops, lefts, bottoms, rights = zip(*boxes, strict=True)
    return Box(min(tops), min(lefts), max(bottoms), max(rights))


def get_bounds(grid: Grid, box: Box | None = None) -> list[float]:
    """Return the bounds of `box`, or of the entire grid, in the grid's CRS."""
    top, left, bottom, right = box or grid.box
    return _transform_bounds(grid.transform, (left, top, right, bottom))


def compute_enclosing_box(bounds: Sequence[float], grid: Grid) -> Box:
    """Return the non-empty box of pixels, inside `grid` or not, that `bounds` overlaps. Longitude does not wrap."""
    min_x, min_y, max_x, max_y = _transform_bounds(~grid.transform, bounds)
    top = math.floor(min_y + PIXEL_TOLERANCE)
    left = math.floor(min_x + PIXEL_TOLERANCE)
    bottom = max(math.ceil(max_y - PIXEL_TOLERANCE), top + 1)
    right = max(math.ceil(max_x - PIXEL_TOLERANCE), left + 1)
    return Box(top, left, bottom, right)


def get_search_bounds(grid: Grid, box: Box, crs: str | None, extent: Sequence[float]) -> Sequence[float] | None:
    """Return where in `crs` to search for items that overlap a box of `grid`. `extent` encloses all items.

    The result is None if the box is outside the domain of `crs`. Pass it to `list_x_offsets`, since longitude may wrap.
    """
    bounds = get_bounds(grid, box)
    if crs and crs != grid.crs:
        left, _, right, _ = bounds
        period = get_x_period(grid.crs, left)
        if period and right - left > period / 4 and not get_x_period(crs):
            return extent  # A regional projection gives no meaningful bounds for so much of the world.
    return _convert_bounds(bounds, grid.crs, crs)


def list_projected_boxes(box: Box, grid: Grid, target_grid: Grid, margin: int = 0) -> list[Box]:
    """Return the disjoint boxes inside `target_grid` that a box of `grid` covers, expanded by `margin` pixels.

    There are two where the box spans the meridian at which a geographic `target_grid` begins and ends.
    """
    expanded_boxes = [unclipped.expand(margin) for unclipped in _list_unclipped_boxes(box, grid, target_grid)]
    boxes = _clip_boxes(expanded_boxes, target_grid)
    if any(first.intersect(second) for first, second in itertools.combinations(boxes, 2)):
        return [enclose_boxes(boxes)]
    return boxes


def project_box(box: Box, grid: Grid, target_grid: Grid) -> Box | None:
    """Return the box around the pixels inside `target_grid` that a box of `grid` covers, or None if there are none."""
    boxes = list_projected_boxes(box, grid, target_grid)
    return enclose_boxes(boxes) if boxes else None


def find_covered_box(grid: Grid, covering_grid: Grid) -> Box | None:
    """Return the box around the part of `grid` that `covering_grid` covers, or None if they do not overlap."""
    if grid == covering_grid:
        return grid.box
    unclipped_boxes = _list_unclipped_boxes(covering_grid.box, covering_grid, grid)
    boxes = _clip_boxes(unclipped_boxes, grid)
    is_contained = bool(boxes) and boxes == unclipped_boxes
    if grid.crs != covering_grid.crs and not is_contained:
        # Crop `covering_grid` first, since the bounds of a continent are meaningless in a UTM zone.
        boxes = [
            box
            for cropped_box in list_projected_boxes(grid.box, grid, covering_grid)
            for box in list_projected_boxes(cropped_box, covering_grid, grid)
        ]
    return enclose_boxes(boxes) if boxes else None


def are_disjoint(first_grid: Grid, second_grid: Grid) -> bool:
    """Return whether all corners of one grid lie beyond one edge of the other, as those of a rotated neighbor do."""
    for grid, target_grid in ((first_grid, second_grid), (second_grid, first_grid)):
        corners = transform_pixel_points(get_corner_points(grid.box), grid, target_grid)
        is_before = corners.max(axis=0) < _MIN_OVERLAP_PIXELS
        is_after = corners.min(axis=0) > np.array([target_grid.width, target_grid.height]) - _MIN_OVERLAP_PIXELS
        if is_before.any() or is_after.any():
            return True
    return False


@functools.lru_cache(maxsize=256)
def list_wrapped_grids(source_grid: Grid, grid: Grid) -> tuple[Grid, ...]:
    """Return `source_grid` shifted by each multiple of 360 degrees at which it overlaps `grid`, or else unshifted."""
    if not get_x_period(source_grid.crs, source_grid.transform.c):
        return (source_grid,)
    bounds = _convert_bounds(get_bounds(grid), grid.crs, source_grid.crs)
    x_offsets = list_x_offsets(get_bounds(source_grid), bounds, source_grid.crs) if bounds else [0]
    transforms = [Affine.translation(x_offset, 0) @ source_grid.transform for x_offset in x_offsets]
    return tuple(replace(source_grid, transform=transform) for transform in transforms)


def transform_pixel_points(points: FloatArray, grid: Grid, target_grid: Grid) -> FloatArray:
    """Convert points from pixels of `grid` to pixels of `target_grid`. Longitude wraps for all points together."""
    points = apply_affine(grid.transform, points)
    period = get_x_period(target_grid.crs, target_grid.transform.c)
    if not period:
        return transform_crs_points(points, grid.crs, target_grid)
    points_and_centroid = _convert_points(np.vstack([points, points.mean(axis=0)]), grid.crs, target_grid.crs)
    points = points_and_centroid[:-1]
    xs = points[:, 0]  # A view, through which `points` is modified.
    centroid_x = points_and_centroid[-1:, 0]
    with np.errstate(invalid="ignore"):
        has_wrapped = np.abs(xs - centroid_x) > _MIN_WRAP_FRACTION * period
        xs[has_wrapped] += compute_wrap_offsets(xs[has_wrapped], centroid_x.item() - period / 2, period)
        xs += compute_wrap_offsets(centroid_x, _get_center_x(target_grid) - period / 2, period)
        return apply_affine(~target_grid.transform, points)


def transform_crs_points(points: FloatArray, crs: str | None, grid: Grid) -> FloatArray:
    """Convert points from `crs` to pixels of `grid`. Each point takes the longitude nearest to the grid's center."""
    points = _convert_points(points, crs, grid.crs)
    period = get_x_period(grid.crs, grid.transform.c)
    with np.errstate(invalid="ignore"):
        if period:
            points = points.copy()
            points[:, 0] += compute_wrap_offsets(points[:, 0], _get_center_x(grid) - period / 2, period)
        return apply_affine(~grid.transform, points)


@functools.lru_cache(maxsize=256)
def compute_relative_transform(grid: Grid, source_grid: Grid) -> Affine | None:
    """Return the affine from pixels of `grid` to pixels of `source_grid`, or None if that needs a reprojection.

    If the pixels of the two grids coincide, even flipped or transposed, all six coefficients are integers.
    """
    source_grid = list_wrapped_grids(source_grid, grid)[0]
    transform = ~source_grid.transform @ grid.transform
    box = grid.box
    if grid.crs != source_grid.crs:
        box = find_covered_box(grid, source_grid) or box
    corners = get_corner_points(box)
    affine_corners = apply_affine(transform, corners)
    if grid.crs != source_grid.crs:  # Two definitions of the same CRS move no point.
        with np.errstate(invalid="ignore"):
            source_points = _convert_points(apply_affine(grid.transform, corners), grid.crs, source_grid.crs)
            projected_corners = apply_affine(~source_grid.transform, source_points)
        if not _are_close(projected_corners, affine_corners):
            return None
    rounded_transform = Affine(*map(round, transform[:6]))
    if abs(rounded_transform.determinant) == 1 and _are_close(apply_affine(rounded_transform, corners), affine_corners):
        return rounded_transform
    return transform


def is_pixel_aligned(transform: Affine | None) -> bool:
    """Return whether a result of `compute_relative_transform` maps each pixel onto exactly one pixel."""
    if transform is None or abs(transform.determinant) != 1:
        return False
    return all(coefficient == round(coefficient) for coefficient in transform[:6])


def _are_close(points: FloatArray, other_points: FloatArray) -> bool:
    """Return whether two arrays of pixel coordinates differ only by rounding error. This is False for NaN."""
    return bool(np.abs(points - other_points).max() < PIXEL_TOLERANCE)


def _list_unclipped_boxes(box: Box, grid: Grid, target_grid: Grid) -> list[Box]:
    """Return the pixels of `target_grid`, inside it or not, that a box of `grid` covers, for each longitude wrap."""
    bounds = _convert_bounds(get_bounds(grid, box), grid.crs, target_grid.crs)
    if bounds is None:
        return []
    x_offsets = list_x_offsets(bounds, get_bounds(target_grid), target_grid.crs)
    return [compute_enclosing_box(shift_bounds(bounds, x_offset), target_grid) for x_offset in x_offsets]


def _clip_boxes(boxes: list[Box], grid: Grid) -> list[Box]:
    """Return the parts of `boxes` that lie inside `grid`, omitting empty ones."""
    return [clipped for box in boxes if (clipped := box.intersect(grid.box))]


def _convert_bounds(bounds: Sequence[float], crs: str | None, target_crs: str | None) -> Sequence[float] | None:
    """Return `project_bounds`, or `bounds` itself if the CRSs are equal or one is unknown."""
    if crs == target_crs or crs is None or target_crs is None:
        return bounds
    from geoload.raster.projection import project_bounds

    return project_bounds(bounds, crs, target_crs)


def _convert_points(points: FloatArray, crs: str | None, target_crs: str | None) -> FloatArray:
    """Return `project_points`, or `points` itself if the CRSs are equal or one is unknown."""
    if not (len(points) and crs and target_crs and crs != target_crs):
        return points
    from geoload.raster.projection import project_points

    return project_points(points, crs, target_crs)


def _get_center_x(grid: Grid) -> float:
    left, _, right, _ = get_bounds(grid)
    return (left + right) / 2


def _transform_bounds(transform: Affine, bounds: Sequence[float]) -> list[float]:
    """Return the minimum x and y, and then the maximum x and y, of the four transformed corners of `bounds`."""
    a, b, c, d, e, f = transform[:6]
    x0, y0, x1, y1 = bounds
    corners = [(x0, y0), (x0, y1), (x1, y0), (x1, y1)]
    xs = [a * x + b * y + c for x, y in corners]
    ys = [d * x + e * y + f for x, y in corners]
    return [min(xs), min(ys), max(xs), max(ys)]
