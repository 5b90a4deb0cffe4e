"""Bounds tables: float arrays of shape (scene, 4) that hold bounding boxes in the units of a CRS."""

import numpy as np

from geoload.utils.types import FloatArray

MIN_X = 0
MIN_Y = 1
MAX_X = 2
MAX_Y = 3
MIN_XY = slice(MIN_X, MIN_Y + 1)
MAX_XY = slice(MAX_X, MAX_Y + 1)
X_RANGE = slice(MIN_X, None, 2)
Y_RANGE = slice(MIN_Y, None, 2)


def compute_bounds(corners: FloatArray) -> FloatArray:
    """Return the bounds table of `corners`, which has the axes (scene, corner, xy)."""
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def get_bounds_sizes(bounds: FloatArray) -> FloatArray:
    """Return the width and height of each row of a bounds table, with shape (scene, 2)."""
    return bounds[:, MAX_XY] - bounds[:, MIN_XY]
