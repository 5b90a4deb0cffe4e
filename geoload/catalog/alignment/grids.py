"""The grid of each scene: its native grid, or the result of the config keys `crs`, `resolution` and `mosaic`."""

import math
from dataclasses import replace

import numpy as np
from affine import Affine

from geoload.catalog.alignment.control_points import describe_missing_geotransform
from geoload.config.location import ConfigLocation
from geoload.config.model import Config
from geoload.errors import ConfigError
from geoload.model.boxes import BOTTOM_RIGHT, TOP_LEFT, Box
from geoload.model.grid import Grid
from geoload.raster.grid_geometry import MAX_PIXEL_COUNT, compute_enclosing_box, get_bounds
from geoload.raster.longitudes import compute_compact_offsets, get_x_period, shift_bounds
from geoload.utils.types import FloatArray

_MOSAIC_SIDE_LIMIT = 2**31
_MAX_FINEST_AREA_RATIO = 1.1  # A scene whose pixel area is within this factor of the smallest counts as the finest.


def resolve_target_crs(config: Config, location: ConfigLocation) -> str | None:
    """Return the normalized value of the config key `crs`, which may be a bare EPSG code."""
    if config.crs is None:
        return None
    from geoload.formats.crs import normalize_crs  # It imports GDAL.

    try:
        return normalize_crs(f"EPSG:{config.crs}" if config.crs.isdigit() else config.crs)
    except ValueError:
        raise ConfigError(
            f"{location.join_key('crs')} is {config.crs!r}, which is not a CRS. Write it like EPSG:32633.",
            path=location.path,
        ) from None


def compute_target_grid(
    scene_id: str, grid: Grid, crs: str | None, resolution: list[float] | None, location: ConfigLocation
) -> Grid:
    """Return the grid that `gdalwarp -t_srs crs -tr resolution` would choose, or `grid` if it satisfies both."""
    if grid.control_points and (crs or resolution):
        cause = describe_missing_geotransform(grid, "")
        raise ConfigError(
            f"{location}: scene {scene_id!r} {cause} Or remove `crs` and `resolution`.", path=location.path
        )
    if crs in (None, grid.crs) and (not resolution or _has_resolution(grid, resolution)):
        return grid
    if not grid.crs:
        raise ConfigError(
            f"{location}: scene {scene_id!r} has no CRS, so it cannot be resampled. Remove `crs` and `resolution`.",
            path=location.path,
        )
    if crs and crs != grid.crs:
        grid = _reproject_grid(scene_id, grid, crs, location)
    if resolution:
        grid = _change_resolution(scene_id, grid, resolution, location)
    return grid


def compute_mosaic_grid(
    native_grids: dict[str, Grid], crs: str | None, resolution: list[float] | None, location: ConfigLocation
) -> tuple[Grid, list[Box]]:
    """Return the grid that covers all scenes, and each scene's box on it.

    Its pixels are aligned with those of the first of the finest scenes, so that this scene is not resampled.
    """
    _require_georeferencing(native_grids, location)
    crs = crs or next(iter(native_grids.values())).crs
    grids = [compute_target_grid(scene_id, grid, crs, resolution, location) for scene_id, grid in native_grids.items()]
    pixel_areas = [abs(grid.transform.determinant) for grid in grids]
    max_finest_area = _MAX_FINEST_AREA_RATIO * min(pixel_areas)
    base_index = next(index for index, area in enumerate(pixel_areas) if area < max_finest_area)
    base_grid = grids[base_index]

    scene_bounds = [get_bounds(grid) for grid in grids]
    x_offsets = _compute_x_offsets(np.array(scene_bounds), base_grid, base_index).tolist()
    scene_bounds = [shift_bounds(bounds, x_offset) for bounds, x_offset in zip(scene_bounds, x_offsets, strict=True)]
    if base_grid != list(native_grids.values())[base_index]:
        # Every scene is resampled, so the pixels start at the corner of the union, as in gdalwarp.
        lefts, _, _, tops = np.transpose(scene_bounds)
        transform = Affine(base_grid.transform.a, 0, lefts.min(), 0, base_grid.transform.e, tops.max())
        base_grid = replace(base_grid, transform=transform)

    boxes = np.array([compute_enclosing_box(bounds, base_grid) for bounds in scene_bounds])
    top, left = boxes[:, TOP_LEFT].min(axis=0).tolist()
    boxes -= (top, left, top, left)
    height, width = boxes[:, BOTTOM_RIGHT].max(axis=0).tolist()
    if max(height, width) >= _MOSAIC_SIDE_LIMIT:
        raise ConfigError(
            f"{location.join_key('mosaic')}: would be {height:,} x {width:,} px. Set a coarser `resolution`.",
            path=location.path,
        )
    transform = base_grid.transform @ Affine.translation(left, top)
    return replace(base_grid, transform=transform, height=height, width=width), [Box(*box) for box in boxes.tolist()]


def _has_resolution(grid: Grid, resolution: list[float]) -> bool:
    transform = grid.transform
    pixel_size = np.hypot([transform.a, transform.b], [transform.d, transform.e])
    return np.allclose(pixel_size, resolution, rtol=1e-9, atol=0)


def _reproject_grid(scene_id: str, grid: Grid, crs: str, location: ConfigLocation) -> Grid:
    from geoload.raster.projection import compute_reprojected_grid  # It imports GDAL.

    reprojected_grid = compute_reprojected_grid(grid, get_bounds(grid), crs)
    if not reprojected_grid:
        raise ConfigError(
            f"{location.join_key('crs')}: scene {scene_id!r} lies outside it, on a pole, or across the meridian at "
            "which it ends. Choose another CRS, such as a UTM zone or a polar one. EPSG:4326 continues beyond 180 "
            "degrees.",
            path=location.path,
        )
    return reprojected_grid


def _change_resolution(scene_id: str, grid: Grid, resolution: list[float], location: ConfigLocation) -> Grid:
    """Return a north-up grid over the bounds of `grid`. `resolution` is `[size]` or `[x size, y size]`."""
    left, bottom, right, top = get_bounds(grid)
    pixel_width = resolution[0]
    pixel_height = resolution[-1]
    height = math.floor((top - bottom) / pixel_height + 0.5)
    width = math.floor((right - left) / pixel_width + 0.5)
    if not 0 < height * width <= MAX_PIXEL_COUNT:
        raise ConfigError(
            f"{location.join_key('resolution')}: scene {scene_id!r} would be {height:,} x {width:,} px. Give it in the "
            "units of the CRS; for meters, set `crs` to one in meters, such as a UTM zone.",
            path=location.path,
        )
    return replace(grid, transform=Affine(pixel_width, 0, left, 0, -pixel_height, top), height=height, width=width)


def _require_georeferencing(grids: dict[str, Grid], location: ConfigLocation) -> None:
    for scene_id, grid in grids.items():
        if not grid.is_georeferenced:
            cause = describe_missing_geotransform(grid, "has no georeferencing, so it cannot be part of one.")
            raise ConfigError(f"{location.join_key('mosaic')}: scene {scene_id!r} {cause}", path=location.path)


def _compute_x_offsets(bounds: FloatArray, base_grid: Grid, base_index: int) -> FloatArray:
    """Return the multiples of 360 degrees that join the scenes of a mosaic across the antimeridian.

    `bounds` has shape (scene, 4). The offset is 0 for the base scene, and for all scenes if their longitudes are all
    from -180 to 180 or all from 0 to 360.
    """
    period = get_x_period(base_grid.crs, base_grid.transform.c)
    pixel_width = abs(base_grid.transform.a)
    lefts, _, rights, _ = bounds.T
    left = lefts.min() + pixel_width
    right = rights.max() - pixel_width
    if not period or (left >= -period / 2 and right <= period / 2) or (left >= 0 and right <= period):
        return np.zeros(len(bounds))
    offsets = compute_compact_offsets(bounds, period)
    return np.asarray(offsets - offsets[base_index])
