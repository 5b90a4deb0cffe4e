"""The georeferencing of a raster that has ground control points (GCPs) or RPCs, and no geotransform."""

import base64
from dataclasses import dataclass, field

import numpy as np
from affine import Affine

from geoload.utils.types import FloatArray

# The columns of a table of points, which are column, row, x, y and z.
_PIXEL_COLUMNS = slice(0, 2)
_GROUND_COLUMNS = slice(2, 4)
_COLUMN_COUNT = 5
_MIN_POINT_COUNT = 3  # An affine transform has three coefficients for each axis.
_PIXEL_TOLERANCE = 0.01
_GROUND_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ControlPoints:
    """The control points of a scene. Its fields are strings, so that hundreds of points are compact and hashable."""

    crs: str | None
    encoded_points: str = field(repr=False)  # the result of `encode_points`
    rpcs: str | None = field(repr=False)  # GDAL's RPC metadata as JSON. The points are then samples of that model.

    def decode_points(self) -> FloatArray:
        """Return one row for each point: column, row, x, y and z."""
        return np.frombuffer(base64.b64decode(self.encoded_points), "<f8").reshape(-1, _COLUMN_COUNT)

    def is_equivalent(self, other: "ControlPoints") -> bool:
        """Return whether both have the same points, up to the rounding of a text format such as `.aux.xml`."""
        if self == other:
            return True
        points = self.decode_points()
        other_points = other.decode_points()
        if self.crs != other.crs or points.shape != other_points.shape:
            return False
        if not np.allclose(points[:, _PIXEL_COLUMNS], other_points[:, _PIXEL_COLUMNS], rtol=0, atol=_PIXEL_TOLERANCE):
            return False
        return np.allclose(
            points[:, _GROUND_COLUMNS], other_points[:, _GROUND_COLUMNS], rtol=_GROUND_TOLERANCE, atol=_GROUND_TOLERANCE
        )

    def fit_transform(self, x_period: float | None) -> Affine | None:
        """Return the least-squares transform from pixels to `crs`, or None if the points determine none.

        `x_period` is the interval after which x repeats: 360 for longitudes in degrees.
        """
        points = self.decode_points()
        pixels = points[:, _PIXEL_COLUMNS]
        coordinates = points[:, _GROUND_COLUMNS]
        if len(points) < _MIN_POINT_COUNT or not np.isfinite([pixels, coordinates]).all():
            return None
        x, y = coordinates.T
        if x_period:
            x = np.unwrap(x, period=x_period)
        design_matrix = np.column_stack([pixels, np.ones(len(points))])
        coefficients, _, rank, _ = np.linalg.lstsq(design_matrix, np.column_stack([x, y]))
        transform = Affine(*coefficients.T.ravel().tolist())
        if rank < _MIN_POINT_COUNT or transform.is_degenerate:
            return None
        return transform


def encode_points(points: FloatArray) -> str:
    """Encode rows of column, row, x, y and z."""
    return base64.b64encode(points.astype("<f8").tobytes()).decode()
