"""Selecting the features near a grid and projecting them onto it, across the antimeridian too."""

from collections.abc import Sequence

import numpy as np

from geoload.formats.features import Features
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.grid_geometry import apply_affine, get_bounds, get_search_bounds
from geoload.raster.longitudes import get_x_period, list_x_offsets, shift_bounds
from geoload.raster.projection import find_edge_meridian, project_points
from geoload.utils.extras import require_extra
from geoload.utils.types import Array, FloatArray, IntArray

with require_extra("vector", "A vector file"):
    import shapely

_UNBOUNDED = (-1e30, -1e30, 1e30, 1e30)
_ALL_DEGREES = (-361, -90, 361, 90)
_MERIDIAN_MARGIN_DEGREES = 1e-7  # This is about 1 cm, and exceeds the error of projecting a point there and back.
_MIN_WRAP_DISTANCE_RATIO = 0.75


def select_features(
    features: Features, extent: Sequence[float], bounds: Sequence[float], is_reprojected: bool
) -> tuple[IntArray, Array]:
    """Return the indices and geometries of the features that may intersect `bounds`, in the file's order.

    `extent` encloses all features. Geometries are moved to the longitudes of `bounds`, so a feature may repeat.
    """
    indices = []
    geometries = []
    for x_offset in list_x_offsets(bounds, extent, features.crs):
        candidate_indices = features.find_candidates(shift_bounds(bounds, x_offset), is_reprojected)
        indices.append(candidate_indices)
        geometries.append(_shift_geometries(features.tree.geometries[candidate_indices], -x_offset))
    return _sort_by_index(indices, geometries)


def select_points(tree: shapely.STRtree, crs: str | None, grid: Grid) -> IntArray:
    """Return the indices of the points of `tree`, which are in `crs`, that may lie on `grid`, in ascending order."""
    bounds = get_search_bounds(grid, grid.box, crs, _UNBOUNDED) if grid.crs and grid.is_georeferenced else None
    if bounds is None:
        return np.arange(0)
    corners = [shift_bounds(bounds, x_offset) for x_offset in list_x_offsets(bounds, _ALL_DEGREES, crs)]
    _, point_indices = tree.query(shapely.multipoints(np.reshape(corners, (-1, 2, 2))))
    return np.unique(point_indices)


def project_to_pixels(geometries: Array, crs: str | None, grid: Grid, box: Box) -> tuple[IntArray, Array]:
    """Return indices into `geometries`, in ascending order, and those geometries in the pixels of `grid`.

    `geometries` come from `select_features`. One may repeat, for each side of the map's edge or of `box`.
    """
    indices = np.arange(len(geometries))
    if crs and grid.crs and crs != grid.crs:
        edge_meridian = find_edge_meridian(grid.crs)
        if edge_meridian is not None:
            indices, geometries = _split_at_meridian(geometries, crs, edge_meridian)
        geometries = _project_geometries(geometries, crs, grid.crs)
        if get_x_period(grid.crs):
            indices, geometries = _repeat_across_periods(indices, geometries, get_bounds(grid, box), grid.crs)
    with np.errstate(invalid="ignore"):
        return indices, shapely.transform(geometries, lambda points: apply_affine(~grid.transform, points))


def _repeat_across_periods(
    indices: IntArray, geometries: Array, bounds: Sequence[float], crs: str
) -> tuple[IntArray, Array]:
    """Return each index and geometry once for each multiple of 360 degrees that moves any of them onto `bounds`."""
    points = shapely.get_coordinates(geometries)
    points = points[np.isfinite(points).all(axis=1)]
    extent = [*points.min(axis=0), *points.max(axis=0)] if len(points) else bounds
    x_offsets = list_x_offsets(extent, bounds, crs)
    shifted_geometries = [_shift_geometries(geometries, x_offset) for x_offset in x_offsets]
    return np.repeat(indices, len(x_offsets)), np.stack(shifted_geometries, axis=1).ravel()


def _project_geometries(geometries: Array, crs: str, target_crs: str) -> Array:
    """Return `geometries` in `target_crs`. If that is geographic, the longitudes of each geometry are continuous."""
    points, geometry_indices = shapely.get_coordinates(geometries, return_index=True)
    if crs == target_crs or not len(points):
        return geometries
    projected = project_points(points, crs, target_crs)
    period = get_x_period(target_crs)
    if period:
        projected[:, 0] -= period * _count_wraps(points, projected[:, 0], geometry_indices, crs, target_crs, period)
    return np.asarray(shapely.set_coordinates(geometries.copy(), projected))


def _split_at_meridian(geometries: Array, crs: str, meridian: float) -> tuple[IntArray, Array]:
    """Return ascending indices into `geometries`, and their parts in `crs`, none of which reaches `meridian`.

    Projecting the vertices of a geometry on both sides of a map's edge would stretch it across the entire map.
    """
    geographic_crs = crs if get_x_period(crs) == 360 else "EPSG:4326"
    geographic = _project_geometries(geometries, crs, geographic_crs)
    all_bounds = shapely.bounds(geographic)
    min_xs, _, max_xs, _ = all_bounds.T
    first_periods = np.floor((min_xs - _MERIDIAN_MARGIN_DEGREES - meridian) / 360)
    last_periods = np.floor((max_xs + _MERIDIAN_MARGIN_DEGREES - meridian) / 360)
    has_width = np.isfinite(all_bounds).all(axis=1) & (min_xs < max_xs)
    needs_split = has_width & (first_periods < last_periods)
    indices = [np.flatnonzero(~needs_split)]
    parts = [geometries[~needs_split]]
    for index in np.flatnonzero(needs_split):
        lefts = meridian + 360 * np.arange(first_periods[index], last_periods[index] + 1)
        clip_boxes = shapely.box(lefts + _MERIDIAN_MARGIN_DEGREES, -91, lefts + 360 - _MERIDIAN_MARGIN_DEGREES, 91)
        geometry = shapely.make_valid(geographic[index], method="structure", keep_collapsed=False)
        parts.append(_project_geometries(shapely.intersection(geometry, clip_boxes), geographic_crs, crs))
        indices.append(np.full(len(lefts), index))
    return _sort_by_index(indices, parts)


def _sort_by_index(indices: list[IntArray], geometries: list[Array]) -> tuple[IntArray, Array]:
    """Concatenate both lists, and sort the results stably by index."""
    all_indices = np.concatenate(indices)
    order = np.argsort(all_indices, kind="stable")
    return all_indices[order], np.concatenate(geometries)[order]


def _count_wraps(
    points: FloatArray, longitudes: FloatArray, geometry_indices: IntArray, crs: str, target_crs: str, period: float
) -> FloatArray:
    """Return for each vertex by how many periods its longitude has wrapped since its geometry's first vertex."""
    with np.errstate(invalid="ignore"):
        steps = np.diff(longitudes)
    edges = np.flatnonzero(np.isfinite(steps) & (np.abs(steps) > period / 2) & (np.diff(geometry_indices) == 0))
    wraps = np.zeros(len(points))
    if len(edges):
        # The midpoint of an edge that wraps is near one end. That of an edge that spans the world is halfway.
        midpoints = project_points((points[edges] + points[edges + 1]) / 2, crs, target_crs)[:, 0]
        distances = np.maximum(np.abs(midpoints - longitudes[edges]), np.abs(midpoints - longitudes[edges + 1]))
        edges = edges[distances > _MIN_WRAP_DISTANCE_RATIO * np.abs(steps[edges])]
        wraps[edges + 1] = np.sign(steps[edges])
        wraps = np.cumsum(wraps)
        wraps -= wraps[np.searchsorted(geometry_indices, geometry_indices)]
    return wraps


def _shift_geometries(geometries: Array, x_offset: float) -> Array:
    if not x_offset:
        return geometries
    return np.asarray(shapely.transform(geometries, lambda points: np.add(points, (x_offset, 0))))
