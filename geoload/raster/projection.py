"""Projecting points, bounds and grids between coordinate reference systems, through GDAL and PROJ.

Points are (point, xy). Bounds are left, bottom, right and top.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from affine import Affine
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError

from geoload.formats.crs import is_geographic, parse_crs
from geoload.formats.gdal import create_gdal_environment
from geoload.model.grid import Grid
from geoload.utils.types import FloatArray

_POINTS_PER_EDGE = 20
_MERIDIAN_PROBE_DEGREES = 0.001
_MIN_EDGE_DISTANCE = 1e6  # In CRS units, between the two sides of the meridian at which a projection is discontinuous.
_MAX_AREA_RATIO = 16  # Between the pixel counts of a scene and of its grid in a CRS that splits it.


@functools.lru_cache(maxsize=256)
def get_longitude_period(crs: str) -> float | None:
    """Return a full circle in the angular unit of `crs`, or None unless it is geographic."""
    if not is_geographic(crs):
        return None
    with create_gdal_environment():
        _, radians_per_unit = parse_crs(crs).units_factor
        return round(math.tau / float(radians_per_unit), 6)


@functools.lru_cache(maxsize=256)
def find_edge_meridian(crs: str) -> float | None:
    """Return the longitude in degrees at which a projected `crs` is discontinuous, as Mercator is, or else None."""
    with create_gdal_environment():
        central_meridian = parse_crs(crs).to_dict().get("lon_0")
    if central_meridian is None:
        return None
    meridian = float(central_meridian) + 180
    probes = np.array([(meridian - _MERIDIAN_PROBE_DEGREES, 0), (meridian + _MERIDIAN_PROBE_DEGREES, 0)])
    west, east = project_points(probes, "EPSG:4326", crs).tolist()
    return meridian if _MIN_EDGE_DISTANCE < math.dist(west, east) < math.inf else None


def project_points(points: FloatArray, crs: str, target_crs: str) -> FloatArray:
    """Return `points` in `target_crs`. A point outside its domain is infinite."""
    try:
        with create_gdal_environment():
            xs, ys = points.T.tolist()
            return np.array(warp.transform(parse_crs(crs), parse_crs(target_crs), xs, ys)).T
    except CPLE_BaseError:  # One invalid point fails the entire call, so bisect.
        if len(points) == 1:
            return np.full((1, 2), np.inf)
        return np.concatenate([project_points(half, crs, target_crs) for half in np.array_split(points, 2)])


def project_bounds(bounds: Sequence[float], crs: str, target_crs: str) -> list[float] | None:
    """Return `bounds` in `target_crs`, or None if they are outside its domain. Right may exceed 180 degrees."""
    try:
        with create_gdal_environment():
            left, bottom, right, top = warp.transform_bounds(parse_crs(crs), parse_crs(target_crs), *bounds)
    except (CPLE_BaseError, CRSError):
        return None
    if left > right:  # The bounds cross the antimeridian.
        right += get_longitude_period(target_crs) or math.inf
    projected_bounds = [left, bottom, right, top]
    return projected_bounds if np.isfinite(projected_bounds).all() else None


def compute_reprojected_grid(grid: Grid, bounds: Sequence[float], crs: str) -> Grid | None:
    """Return the north-up grid in `crs` that `gdalwarp -t_srs` would choose for `grid`, which spans `bounds`.

    Across the antimeridian, a geographic grid extends beyond 180 degrees. The result is None if `grid` is outside the
    domain of `crs`, or is split between opposite edges of its map.
    """
    assert grid.crs
    left, bottom, right, top = bounds
    pixel_width = np.hypot(grid.transform.a, grid.transform.d)
    pixel_height = np.hypot(grid.transform.b, grid.transform.e)
    width = max(1, round((right - left) / pixel_width))
    height = max(1, round((top - bottom) / pixel_height))
    outline = project_points(_sample_outline(bounds), grid.crs, crs)
    is_discontinuous = _is_discontinuous(outline)
    period = get_longitude_period(crs)
    if is_discontinuous and period:
        outline[:, 0] = np.unwrap(outline[:, 0], period=period)
        if np.ptp(outline[:, 0]) < period / 2:  # The outline of a polar or a global scene spans more.
            return _fit_grid(outline, math.hypot(width, height), crs, period)
    try:
        with create_gdal_environment():
            transform, new_width, new_height = warp.calculate_default_transform(grid.crs, crs, width, height, *bounds)
    except (CPLE_BaseError, CRSError):
        return None
    area_ratio = new_width * new_height / (width * height)
    if is_discontinuous and not 1 / _MAX_AREA_RATIO < area_ratio < _MAX_AREA_RATIO:
        return None
    return Grid(crs=crs, transform=transform, height=new_height, width=new_width)


def _sample_outline(bounds: Sequence[float]) -> FloatArray:
    """Return a closed ring that starts at the top left corner, and has the bottom right corner as its middle point."""
    left, bottom, right, top = bounds
    positions = np.linspace(0, 4, 4 * _POINTS_PER_EDGE + 1)
    xs = np.interp(positions, range(5), (left, right, right, left, left))
    ys = np.interp(positions, range(5), (top, top, bottom, bottom, top))
    return np.column_stack([xs, ys])


def _is_discontinuous(outline: FloatArray) -> bool:
    """Return whether x jumps by more than half its range between two consecutive points of a finite `outline`."""
    if not np.isfinite(outline).all():
        return False
    xs, _ = outline.T
    return bool(np.abs(np.diff(xs)).max() > np.ptp(xs) / 2)


def _fit_grid(outline: FloatArray, diagonal_pixels: float, crs: str, period: float) -> Grid:
    """Return the grid around `outline` that has square pixels, and `diagonal_pixels` between opposite corners."""
    xs, ys = outline.T
    pixel_size = math.dist(outline[0], outline[len(outline) // 2]) / diagonal_pixels
    width, height = np.maximum(np.floor(np.ptp(outline, axis=0) / pixel_size + 0.5), 1).astype(int).tolist()
    transform = Affine(pixel_size, 0, float(xs.min()) % period, 0, -pixel_size, float(ys.max()))
    return Grid(crs=crs, transform=transform, height=height, width=width)
