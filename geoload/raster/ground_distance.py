"""Distances on the ground, whatever the units and the distortion of a CRS."""

import numpy as np

from geoload.raster.projection import project_points
from geoload.utils.types import FloatArray, IntArray

_EARTH_RADIUS_METERS = 6_371_008.8
_LONGITUDE_LATITUDE = "EPSG:4326"


def measure_ground_pixel_sizes(crs: str, transforms: FloatArray, shapes: IntArray) -> FloatArray:
    """Return the width and height in meters of each grid's central pixel, as (grid, xy).

    `transforms` is (grid, 6) and `shapes` is (grid, 2). The result is NaN for a grid that is not on the Earth.
    """
    column_steps, row_steps, origins = np.moveaxis(transforms.reshape(-1, 2, 3), -1, 0)  # Each is (grid, xy).
    heights, widths = np.hsplit(shapes, 2)
    centers = origins + (column_steps * widths + row_steps * heights) / 2
    # A local or planetary CRS fails for every point, and `project_points` would retry each of them.
    if not np.isfinite(project_points(centers[:1], crs, _LONGITUDE_LATITUDE)).all():
        return np.full(centers.shape, np.nan)
    sizes = []
    for steps in (column_steps, row_steps):
        chords = _compute_unit_vectors(centers + steps / 2, crs) - _compute_unit_vectors(centers - steps / 2, crs)
        sizes.append(_EARTH_RADIUS_METERS * np.linalg.norm(chords, axis=1))
    return np.column_stack(sizes)


def _compute_unit_vectors(points: FloatArray, crs: str) -> FloatArray:
    """Return the (point, xyz) position of each point on the unit sphere, or NaN."""
    degrees = project_points(points, crs, _LONGITUDE_LATITUDE)
    longitudes, latitudes = np.radians(np.where(np.isfinite(degrees), degrees, np.nan)).T
    radii = np.cos(latitudes)
    return np.column_stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)])
