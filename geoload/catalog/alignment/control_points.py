"""The checks of files that have ground control points (GCPs) or RPCs, and no geotransform.

Such files are read in their native pixels. Control points do not locate each pixel over terrain, so files whose points
differ are rejected rather than resampled.
"""

import numpy as np

from geoload.errors import SourceError
from geoload.formats.asset import RasterAsset
from geoload.model.control_points import ControlPoints
from geoload.model.grid import Grid
from geoload.raster.grid_geometry import transform_crs_points

_MAX_PIXEL_ERROR = 0.5
# The columns of `ControlPoints.decode_points`.
_PIXEL_COLUMNS = slice(0, 2)
_CRS_COLUMNS = slice(2, 4)


def describe_missing_geotransform(grid: Grid, default: str) -> str:
    """Return the end of a message about a grid without a geotransform. `default` applies without GCPs or RPCs."""
    if not grid.control_points:
        return default
    if grid.control_points.rpcs:
        return "has only RPCs, and no geotransform. Orthorectify it, as with `gdalwarp -rpc -to RPC_DEM=DEM`."
    return "has only ground control points, and no geotransform. Terrain-correct it, or warp it with `gdalwarp -tps`."


def check_alignment(asset: RasterAsset, scene_id: str, scene_grid: Grid) -> None:
    """Raise `SourceError` if the control points of `asset` or of its scene show that their pixels differ."""
    for grid, other_grid, grid_owner in ((asset.grid, scene_grid, "The file"), (scene_grid, asset.grid, "The scene")):
        if grid.control_points and not _is_consistent(grid.control_points, other_grid):
            raise SourceError(
                f"{asset.file}: is georeferenced differently from scene {scene_id!r}, so their pixels are not aligned. "
                f"{grid_owner} {describe_missing_geotransform(grid, '')}",
                path=asset.file,
            )


def _is_consistent(control_points: ControlPoints, grid: Grid) -> bool:
    """Return whether `grid` maps the control points to the same pixels, or has no georeferencing to compare."""
    if grid.control_points:
        return control_points.is_equivalent(grid.control_points)
    if not grid.is_georeferenced:
        return True
    points = control_points.decode_points()
    pixel_positions = transform_crs_points(points[:, _CRS_COLUMNS], control_points.crs, grid)
    pixel_errors = pixel_positions - points[:, _PIXEL_COLUMNS]
    return bool((np.abs(pixel_errors) <= _MAX_PIXEL_ERROR).all())
