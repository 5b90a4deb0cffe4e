"""Longitude is periodic: in a geographic CRS, x and x + 360 degrees are the same meridian.

Bounds are left, bottom, right and top, with left <= right. Bounds that cross the antimeridian extend beyond 180.
"""

import math
from collections.abc import Sequence

import numpy as np

from geoload.utils.types import FloatArray

MAX_LONGITUDE = 1080  # A larger x is not an angle, so projected coordinates are recognized without loading GDAL.


def get_x_period(crs: str | None, x: float = 0) -> float | None:
    """Return a full circle in the units of `crs`, or None unless it is geographic. `x` is any coordinate in it."""
    if crs is None or not abs(x) <= MAX_LONGITUDE:
        return None
    if crs == "EPSG:4326":
        return 360
    from geoload.raster.projection import get_longitude_period

    return get_longitude_period(crs)


def list_x_offsets(bounds: Sequence[float], extent: Sequence[float], crs: str | None) -> list[float]:
    """Return the multiples of the period that move `bounds` onto `extent`, smallest first, or else only 0."""
    left, _, right, _ = bounds
    extent_left, _, extent_right, _ = extent
    max_x = max(abs(left), abs(right), abs(extent_left), abs(extent_right))
    period = get_x_period(crs, max_x) if max_x > 180 else None
    if period is None:
        return [0]
    first = math.ceil((extent_left - right) / period)
    last = math.floor((extent_right - left) / period)
    return [multiple * period for multiple in sorted(range(first, last + 1), key=abs)] or [0]


def shift_bounds(bounds: Sequence[float], x_offset: float) -> list[float]:
    left, bottom, right, top = bounds
    return [left + x_offset, bottom, right + x_offset, top]


def compute_wrap_offsets(xs: FloatArray, start: float, period: float) -> FloatArray:
    """Return the multiples of `period` that move `xs` into the interval from `start` to `start + period`."""
    offsets = -period * np.floor((xs - start) / period)
    return np.where(np.isfinite(offsets), offsets, 0)


def compute_compact_offsets(bounds: FloatArray, period: float) -> FloatArray:
    """Return for each row of `bounds` a multiple of `period`, such that all rows together span the fewest degrees."""
    lefts, _, rights, _ = bounds.T
    offsets = compute_wrap_offsets(lefts, 0, period)
    order = np.argsort(lefts + offsets)
    sorted_lefts = (lefts + offsets)[order]
    max_rights = np.maximum.accumulate((rights + offsets)[order])
    previous_rights = np.maximum(np.append(-np.inf, max_rights[:-1]), max_rights[-1] - period)
    first_after_widest_gap = np.argmax(sorted_lefts - previous_rights)
    offsets[order[:first_after_widest_gap]] += period
    return offsets
