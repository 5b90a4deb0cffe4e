"""The kernel that zooms and rotates labels, by taking the source pixel under the center of each output pixel."""

from typing import Any

import numpy as np

from geoload.kernels.assemble import NO_PLANE
from geoload.kernels.jit import inlined, kernel
from geoload.kernels.memory import as_pointer
from geoload.kernels.resampling.mappings import FRACTION_BITS, Mapping, get_mapping, map_pixel
from geoload.kernels.tile_addresses import TileAddresses
from geoload.model.boxes import BOTTOM, LEFT, RIGHT, TOP, Box
from geoload.utils.types import Array, IntArray, Shape


def resample_labels(
    addresses: TileAddresses, mappings: IntArray, visible_boxes: IntArray, values: Array, labeled_mask: Array
) -> None:
    """Write the raw nearest values to `values` (window, channel, y, x), and their validity to `labeled_mask`.

    The arguments are as in `resample_images`. A value is undefined where `labeled_mask` is False.
    """
    addresses.validate_output(values, addresses.dtype, None)
    assert labeled_mask.flags.c_contiguous and labeled_mask.shape == values.shape
    output = values.view(f"u{values.itemsize}")  # All dtypes of one size share a compiled kernel.
    labeled_mask.fill(False)
    for ready in addresses.iter_ready_ranges():
        _resample_labels(addresses.values[ready], addresses.validity[ready], addresses.offsets[ready],
                         addresses.tile_shape, mappings[ready], visible_boxes[ready], output[ready],
                         labeled_mask[ready].view(np.uint8))  # fmt: skip


@kernel()
def _resample_labels(values: IntArray, validity: IntArray, offsets: IntArray, tile_shape: Shape, mappings: IntArray,
                     visible_boxes: IntArray, output: Array, labeled_mask: Array) -> None:  # fmt: skip
    """Copy each part of a tile that is inside a visible box to the output pixels that it covers."""
    window_count, channel_count, _, _ = output.shape
    tile_height, tile_width = tile_shape
    for window in range(window_count):
        mapping = get_mapping(mappings, window)
        for visible_box in visible_boxes[window]:
            if visible_box[TOP] == visible_box[BOTTOM] or visible_box[LEFT] == visible_box[RIGHT]:
                continue
            top = visible_box[TOP] + offsets[window, 0]
            left = visible_box[LEFT] + offsets[window, 1]
            bottom = visible_box[BOTTOM] + offsets[window, 0]
            right = visible_box[RIGHT] + offsets[window, 1]
            for tile_row in range(top // tile_height, (bottom - 1) // tile_height + 1):
                for tile_column in range(left // tile_width, (right - 1) // tile_width + 1):
                    tile_top = tile_row * tile_height
                    tile_left = tile_column * tile_width
                    part = Box(max(top - tile_top, 0), max(left - tile_left, 0),
                               min(bottom - tile_top, tile_height), min(right - tile_left, tile_width))  # fmt: skip
                    tile_origin = (tile_top - offsets[window, 0], tile_left - offsets[window, 1])
                    for channel in range(channel_count):
                        plane = values[window, tile_row, tile_column, channel]
                        if plane != NO_PLANE:
                            _copy_plane_part(plane, validity[window, tile_row, tile_column, channel], tile_width,
                                             tile_origin, part, mapping, output[window, channel],
                                             labeled_mask[window, channel])  # fmt: skip


@inlined
def _copy_plane_part(plane: int, validity_plane: int, tile_width: int, tile_origin: tuple[int, int], part: Box,
                     mapping: Mapping, output: Array, labeled_mask: Array) -> None:  # fmt: skip
    """Write the output pixels whose nearest source pixel is in `part`, which is a box in the pixels of one tile."""
    height, width = output.shape
    tile_top, tile_left = tile_origin
    source = as_pointer(plane, output.dtype)
    validity_bytes = as_pointer(validity_plane, np.uint8)
    validity_row_bytes = (tile_width + 7) >> 3
    for row in range(height):
        y, x = map_pixel(mapping, row, 0)
        y -= tile_top << FRACTION_BITS
        x -= tile_left << FRACTION_BITS
        start, stop = _clip_columns(0, width, y, mapping.y_per_column, part.top, part.bottom)
        start, stop = _clip_columns(start, stop, x, mapping.x_per_column, part.left, part.right)
        target = as_pointer(np.int64(output.ctypes.data) + row * width * output.itemsize, output.dtype)
        is_labeled = as_pointer(np.int64(labeled_mask.ctypes.data) + row * width, np.uint8)
        for column in range(start, stop):
            source_y = (y + column * mapping.y_per_column) >> FRACTION_BITS
            source_x = (x + column * mapping.x_per_column) >> FRACTION_BITS
            target[column] = source[source_y * tile_width + source_x]
        if validity_plane == NO_PLANE:
            for column in range(start, stop):
                is_labeled[column] = True
            continue
        for column in range(start, stop):
            source_y = (y + column * mapping.y_per_column) >> FRACTION_BITS
            source_x = (x + column * mapping.x_per_column) >> FRACTION_BITS
            is_labeled[column] = validity_bytes[source_y * validity_row_bytes + (source_x >> 3)] >> (source_x & 7) & 1


@inlined
def _clip_columns(start: int, stop: int, position: int, step: int, first_pixel: int, end_pixel: int) -> Any:
    """Narrow a range of columns to those whose `position + column * step` is in a range of source pixels."""
    lowest = (first_pixel << FRACTION_BITS) - position
    highest = (end_pixel << FRACTION_BITS) - 1 - position
    if step == 0:
        return start, stop if lowest <= 0 <= highest else start
    if step < 0:
        return max(start, -(highest // -step)), min(stop, lowest // step + 1)
    return max(start, -(-lowest // step)), min(stop, highest // step + 1)
