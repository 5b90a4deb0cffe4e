"""Bilinear upsampling along the axes, for coarse bands. It follows GDAL's rule, and is many times faster."""

import numpy as np

from geoload.kernels.jit import kernel
from geoload.utils.types import Array, FloatArray, Shape

_MIN_WEIGHT = 1e-9  # This avoids a division by 0 where all neighbors are invalid.


def upsample_bilinear(
    values: Array, valid_mask: Array | None, rows: FloatArray, columns: FloatArray, origin: Shape, output: Array
) -> None:
    """Interpolate `values` (band, y, x) at the file coordinates `rows` and `columns`, into `output` (band, y, x).

    `origin` is the file's row and column of `values[:, 0, 0]`. A neighbor that is beyond the edge, or False in
    `valid_mask`, gives its weight to the others. Integers are rounded.
    """
    _, height, width = values.shape
    first_row, first_column = origin
    neighbor_rows, row_weights = _find_neighbors(rows, first_row, height)
    neighbor_columns, column_weights = _find_neighbors(columns, first_column, width)
    is_integer = values.dtype.kind != "f"
    scratch = np.empty(width), np.empty(width), np.empty(len(columns))
    for band, plane in enumerate(values):
        plane_mask = None
        if valid_mask is not None and not valid_mask[band].all():
            plane_mask = np.ascontiguousarray(valid_mask[band])
        _upsample_plane(np.ascontiguousarray(plane), plane_mask, neighbor_rows, row_weights, neighbor_columns,
                        column_weights, is_integer, output[band], *scratch)  # fmt: skip


def _find_neighbors(coordinates: FloatArray, first_index: int, length: int) -> tuple[Array, FloatArray]:
    """Return the indices (2, coordinate) of the pixels around each coordinate, and the weight of the second pixel."""
    positions = coordinates - 0.5  # relative to pixel centers
    lower_indices = np.floor(positions)
    neighbors = (np.stack([lower_indices, lower_indices + 1]) - first_index).clip(0, length - 1)
    return neighbors.astype(np.uint32), positions - lower_indices


@kernel()
def _upsample_plane(plane: Array, valid_mask: Array | None, neighbor_rows: Array, row_weights: FloatArray,
                    neighbor_columns: Array, column_weights: FloatArray, is_integer: bool, output: Array,
                    blended_values: FloatArray, blended_validity: FloatArray, output_row: FloatArray,
                    ) -> None:  # fmt: skip
    """Blend two source rows for each output row, and then two columns for each pixel.

    The form `a + (b - a) * weight` sums the weights of valid neighbors to exactly 1, so a mask changes only the pixels
    next to an invalid one.
    """
    source_width = plane.shape[1]
    output_width = len(column_weights)
    for y in range(len(row_weights)):
        upper_y = neighbor_rows[0, y]
        lower_y = neighbor_rows[1, y]
        row_weight = row_weights[y]
        if valid_mask is None:
            for x in range(source_width):
                upper = np.float64(plane[upper_y, x])
                lower = np.float64(plane[lower_y, x])
                blended_values[x] = upper + (lower - upper) * row_weight
        else:
            for x in range(source_width):
                upper = np.float64(plane[upper_y, x]) if valid_mask[upper_y, x] else np.float64(0)
                lower = np.float64(plane[lower_y, x]) if valid_mask[lower_y, x] else np.float64(0)
                blended_values[x] = upper + (lower - upper) * row_weight
                upper_validity = np.float64(valid_mask[upper_y, x])
                lower_validity = np.float64(valid_mask[lower_y, x])
                blended_validity[x] = upper_validity + (lower_validity - upper_validity) * row_weight
        for x in range(output_width):
            left = neighbor_columns[0, x]
            right = neighbor_columns[1, x]
            output_row[x] = blended_values[left] + (blended_values[right] - blended_values[left]) * column_weights[x]
            if valid_mask is not None:
                weight = blended_validity[left] + (blended_validity[right] - blended_validity[left]) * column_weights[x]
                output_row[x] /= max(weight, _MIN_WEIGHT)
        if is_integer:
            for x in range(output_width):
                output_row[x] = np.floor(output_row[x] + 0.5)
        for x in range(output_width):
            output[y, x] = output_row[x]
