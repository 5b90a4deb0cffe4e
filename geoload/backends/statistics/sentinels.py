"""The conventional fill values, and what distinguishes one from a measurement that happens to equal it."""

import numpy as np

from geoload.utils.types import Array, FloatArray

# One isolated pixel of these is fill. The last two are the defaults of netCDF and of Surfer.
STRONG_SENTINELS = (
    *(-9999, -32768, -32767, -99999, -999999, -9999.9, -999.9),
    *(-(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1),
    *(-1e20, 1e20, -1e30, 1e30, -1e38, 1e38, -3.4e38, 3.4e38, 9.969209968386869e36, 1.70141e38),
)
# A single outlier may equal one of these.
WEAK_SENTINELS = (-999, 9999, 99999)
# In imagery these are saturated measurements.
SATURATION_SENTINELS = (32767, 65535)

_MIN_PLATEAU_PIXELS = 16
_CERTAIN_GAP = 0.5  # as a fraction of the sentinel's magnitude
_MIN_GAP = 0.05  # as a fraction of the sentinel's magnitude
_MIN_GAP_RATIO = 10  # to the interval between the next two values


def list_roundings(sentinel: float) -> list[float]:
    """Return the values that `sentinel` has in files of double and of single precision."""
    if sentinel == int(sentinel) and abs(sentinel) <= 2**32:
        return [sentinel]
    return [sentinel, float(np.float32(sentinel))]


def find_isolated_sentinels(values: Array, sentinels: tuple[float, ...]) -> set[float]:
    """Return the `sentinels` that are among the valid `values` of one band of a tile, with no measurement near them.

    Bathymetry that passes through -9999 has values on either side of it, or at least close above it.
    """
    distinct_values, counts = np.unique(values, return_counts=True)
    distinct_values = distinct_values.astype(np.float64)
    is_strong_sentinel = np.isin(distinct_values, STRONG_SENTINELS)
    isolated_sentinels = set()
    for sentinel in sentinels:
        is_sentinel = np.isin(distinct_values, list_roundings(sentinel))
        is_strong = sentinel in STRONG_SENTINELS
        pixel_count = int(counts[is_sentinel].sum())
        if is_sentinel.all():
            is_isolated = is_strong and pixel_count >= _MIN_PLATEAU_PIXELS
        else:
            min_pixel_count = 1 if is_strong else _MIN_PLATEAU_PIXELS
            measurements = distinct_values[~is_sentinel & ~is_strong_sentinel]
            is_isolated = pixel_count >= min_pixel_count and _has_gap(measurements, sentinel)
        if is_isolated:
            isolated_sentinels.add(sentinel)
    return isolated_sentinels


def _has_gap(measurements: FloatArray, sentinel: float) -> bool:
    """Return whether the nearest of the distinct `measurements` is too far from `sentinel` to be its neighbor."""
    gaps = np.sort(np.abs(measurements / sentinel - 1))
    if not len(gaps) or gaps[0] >= _CERTAIN_GAP:
        return True
    return bool(len(gaps) > 1 and gaps[0] >= max(_MIN_GAP, _MIN_GAP_RATIO * (gaps[1] - gaps[0])))
