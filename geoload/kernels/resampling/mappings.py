"""The geometry of resampling, which the CPU and GPU kernels share.

A mapping is a similarity from an output pixel's column and row to the position of its center in a source window, whose
pixel k spans the positions from k to k + 1. It is in fixed point, so every kernel finds the same nearest pixel:

    x = X_ORIGIN + column * X_PER_COLUMN + row * X_PER_ROW
    y = Y_ORIGIN + column * Y_PER_COLUMN + row * Y_PER_ROW

An image is filtered along each source axis with a triangle of `RADIUS`. A radius of one pixel is bilinear
interpolation, and a larger one prevents aliasing when zooming out. A tap is a source pixel under the filter. The first
tap along an axis is the pixel that contains `position + HALF - RADIUS`, and there are `count_taps(RADIUS)` of them.
"""

from typing import NamedTuple

from geoload.kernels.jit import inlined
from geoload.utils.types import IntArray

FRACTION_BITS = 16
ONE = 1 << FRACTION_BITS
HALF = ONE >> 1
MAX_RADIUS_PIXELS = 8

# The columns of a table of mappings, which has one row for each window.
X_PER_COLUMN = 0
X_PER_ROW = 1
X_ORIGIN = 2
Y_PER_COLUMN = 3
Y_PER_ROW = 4
Y_ORIGIN = 5
RADIUS = 6
MAPPING_COLUMN_COUNT = 7


class Mapping(NamedTuple):
    """One row of a table of mappings."""

    x_per_column: int
    x_per_row: int
    x_origin: int
    y_per_column: int
    y_per_row: int
    y_origin: int
    radius: int


@inlined
def get_mapping(mappings: IntArray, window: int) -> Mapping:
    row = mappings[window]
    return Mapping(row[X_PER_COLUMN], row[X_PER_ROW], row[X_ORIGIN],
                   row[Y_PER_COLUMN], row[Y_PER_ROW], row[Y_ORIGIN], row[RADIUS])  # fmt: skip


@inlined
def map_pixel(mapping: Mapping, row: int, column: int) -> tuple[int, int]:
    """Return the source position (y, x) of the center of an output pixel."""
    y = mapping.y_origin + column * mapping.y_per_column + row * mapping.y_per_row
    x = mapping.x_origin + column * mapping.x_per_column + row * mapping.x_per_row
    return y, x


@inlined
def count_taps(radius: int) -> int:
    return (2 * radius + ONE - 1) >> FRACTION_BITS
