"""Loading the source pixels that one block of an output window needs, normalized and interleaved.

Positions are in the pixels of a source window. A pixel is valid only if it is inside one of the window's visible boxes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from geoload.kernels.assemble import NO_PLANE
from geoload.kernels.jit import inlined, subroutine
from geoload.kernels.memory import as_pointer, prefetch_line
from geoload.kernels.resampling.interleaving import (
    CENTERS_OFFSET,
    FLOAT32_BYTES,
    MULTIPLIERS_OFFSET,
    PIXELS_PER_CALL,
    PLANES_PER_CALL,
    interleave_pixel,
    interleave_pixels,
)
from geoload.kernels.resampling.mappings import FRACTION_BITS, HALF, ONE, Mapping, count_taps, map_pixel
from geoload.kernels.resampling.vectors import load_vector, select_lanes, store_vector
from geoload.model.boxes import BOTTOM, LEFT, RIGHT, TOP, Box
from geoload.utils.types import Array, IntArray

ROW_MARGIN = PIXELS_PER_CALL  # Loading writes whole vectors, and so up to this many pixels beyond either end of a row.
ALL_VALID = 0
PARTLY_VALID = 1
ALL_INVALID = 2
_PREFETCH_ROWS = 3


class WindowTiles(NamedTuple):
    """The tiles under one source window, and the channels that are being resampled."""

    values: IntArray  # (tile row, tile column, channel): as in `TileAddresses`
    validity: IntArray
    top: int  # the position of the first tile, which is at most 0
    left: int
    tile_height: int
    tile_width: int
    dtype_index: int  # an index into `RAW_DTYPES`
    item_bytes: int
    visible_boxes: IntArray
    first_channel: int  # Lane n holds the channel `first_channel + n`. Lanes beyond the last channel repeat it.


class SourceBlock(NamedTuple):
    """The bounding box of the taps of an output block, and the buffers that hold it row by row."""

    box: Box
    pitch: int  # the number of pixels from one row of the buffers to the next
    pixels: int  # the address of the interleaved pixels, which are 0 in invalid channels
    invalid_bits: int  # the address of a uint16 for each pixel, whose bit n is 1 if lane n is invalid
    spans: IntArray  # (row, 2): the first and past-the-end x of the row's taps. Other pixels are not loaded.
    lane_table: int  # the address of scratch memory for the lane table of `interleaving`


@subroutine
def locate_taps(mapping: Mapping, output_box: Box, spans: IntArray) -> Box:
    """Return the bounding box of the taps of `output_box`, and write the span of each of its rows to `spans`."""
    row_steps = output_box.bottom - output_box.top - 1
    column_steps = output_box.right - output_box.left - 1
    y, x = map_pixel(mapping, output_box.top, output_box.left)
    top, bottom = _get_tap_range(y, row_steps * mapping.y_per_row, column_steps * mapping.y_per_column, mapping.radius)
    left, right = _get_tap_range(x, row_steps * mapping.x_per_row, column_steps * mapping.x_per_column, mapping.radius)
    for row in range(bottom - top):
        spans[row, 0] = left
        spans[row, 1] = right

    box = Box(top, left, bottom, right)
    center_y = (y + (row_steps * mapping.y_per_row + column_steps * mapping.y_per_column) / 2) / ONE
    center_x = (x + (row_steps * mapping.x_per_row + column_steps * mapping.x_per_column) / 2) / ONE
    margin = mapping.radius / ONE + 1  # No tap's center is further than this from its position, along either axis.
    center = (center_y, center_x)
    _clip_spans(spans, box, center, mapping.y_per_row / ONE, mapping.x_per_row / ONE, row_steps, margin)
    _clip_spans(spans, box, center, mapping.y_per_column / ONE, mapping.x_per_column / ONE, column_steps, margin)
    return box


@inlined
def _get_tap_range(position: int, row_delta: int, column_delta: int, radius: int) -> tuple[int, int]:
    """Return the range of taps along one source axis, for the positions in a parallelogram."""
    first_tap_position = position + HALF - radius
    start = (first_tap_position + min(row_delta, 0) + min(column_delta, 0)) >> FRACTION_BITS
    last_start = (first_tap_position + max(row_delta, 0) + max(column_delta, 0)) >> FRACTION_BITS
    return start, last_start + count_taps(radius)


@inlined
def _clip_spans(spans: IntArray, box: Box, center: tuple[float, float], y_step: float, x_step: float,
                step_count: int, margin: float) -> None:  # fmt: skip
    """Clip `spans` to the strip that `step_count` steps along one output axis cover, widened by `margin`."""
    if x_step == 0:
        return
    center_y, center_x = center
    half_extent = (x_step * x_step + y_step * y_step) * step_count / 2 + margin * (abs(x_step) + abs(y_step))
    half_width = half_extent / abs(x_step)
    slope = y_step / x_step
    for row in range(box.bottom - box.top):
        middle = center_x - (box.top + row + 0.5 - center_y) * slope
        spans[row, 0] = max(spans[row, 0], math.floor(middle - half_width))
        spans[row, 1] = min(spans[row, 1], math.ceil(middle + half_width))


@inlined
def _intersect_boxes(first: Box, second: Box) -> Box:
    """Return the intersection. If it is empty, a range over its rows or its columns is empty."""
    return Box(max(first.top, second.top), max(first.left, second.left),
               min(first.bottom, second.bottom), min(first.right, second.right))  # fmt: skip


@inlined
def _get_box(boxes: IntArray, index: int) -> Box:
    return Box(boxes[index, TOP], boxes[index, LEFT], boxes[index, BOTTOM], boxes[index, RIGHT])


@inlined
def _find_tiles(tiles: WindowTiles, box: Box) -> Box:
    """Return the tile rows and tile columns that overlap `box`."""
    tile_row_count, tile_column_count, _ = tiles.values.shape
    overlapping = Box(
        (box.top - tiles.top) // tiles.tile_height,
        (box.left - tiles.left) // tiles.tile_width,
        (box.bottom - 1 - tiles.top) // tiles.tile_height + 1,
        (box.right - 1 - tiles.left) // tiles.tile_width + 1,
    )
    return _intersect_boxes(overlapping, Box(0, 0, tile_row_count, tile_column_count))


@inlined
def _get_tile_box(tiles: WindowTiles, tile_row: int, tile_column: int) -> Box:
    top = tiles.top + tile_row * tiles.tile_height
    left = tiles.left + tile_column * tiles.tile_width
    return Box(top, left, top + tiles.tile_height, left + tiles.tile_width)


@inlined
def _get_channel(tiles: WindowTiles, lane: int) -> int:
    return min(tiles.first_channel + lane, tiles.values.shape[2] - 1)


@inlined
def get_pixel_index(block: SourceBlock, y: int, x: int) -> int:
    """Return the index of a source pixel in the buffers of `block`."""
    return (y - block.box.top) * block.pitch + x - block.box.left


@subroutine
def mark_invalid_pixels(tiles: WindowTiles, block: SourceBlock, lane_count: int) -> int:
    """Return whether `block` is `ALL_VALID`, `ALL_INVALID` or `PARTLY_VALID`. The last also writes `invalid_bits`."""
    box = block.box
    is_inside_one_box = False
    is_visible = False
    for index in range(len(tiles.visible_boxes)):
        overlap = _intersect_boxes(box, _get_box(tiles.visible_boxes, index))
        is_inside_one_box |= overlap == box
        is_visible |= overlap.top < overlap.bottom and overlap.left < overlap.right
    if not is_visible:
        return ALL_INVALID
    if is_inside_one_box and not _has_masked_plane(tiles, box, lane_count):
        return ALL_VALID

    all_bits = (1 << lane_count) - 1
    invalid_bits = as_pointer(block.invalid_bits, np.uint16)
    for index in range((box.bottom - box.top) * block.pitch):
        invalid_bits[index] = all_bits
    for index in range(len(tiles.visible_boxes)):
        overlap = _intersect_boxes(box, _get_box(tiles.visible_boxes, index))
        for y in range(overlap.top, overlap.bottom):
            row_bits = as_pointer(block.invalid_bits + 2 * get_pixel_index(block, y, overlap.left), np.uint16)
            for index_in_row in range(overlap.right - overlap.left):
                row_bits[index_in_row] = 0
    is_masked = not is_inside_one_box
    tile_range = _find_tiles(tiles, box)
    for tile_row in range(tile_range.top, tile_range.bottom):
        for tile_column in range(tile_range.left, tile_range.right):
            for lane in range(lane_count):
                is_masked |= _mark_invalid_plane(tiles, tile_row, tile_column, lane, block)
    return PARTLY_VALID if is_masked else ALL_VALID


@inlined
def _has_masked_plane(tiles: WindowTiles, box: Box, lane_count: int) -> bool:
    tile_range = _find_tiles(tiles, box)
    for tile_row in range(tile_range.top, tile_range.bottom):
        for tile_column in range(tile_range.left, tile_range.right):
            for lane in range(lane_count):
                plane_index = (tile_row, tile_column, _get_channel(tiles, lane))
                if tiles.values[plane_index] == NO_PLANE or tiles.validity[plane_index] != NO_PLANE:
                    return True
    return False


@inlined
def _mark_invalid_plane(tiles: WindowTiles, tile_row: int, tile_column: int, lane: int, block: SourceBlock) -> bool:
    """Set the bit of `lane` for the invalid pixels of one tile, and return whether there may be any."""
    plane_index = (tile_row, tile_column, _get_channel(tiles, lane))
    is_absent = tiles.values[plane_index] == NO_PLANE
    validity_plane = tiles.validity[plane_index]
    if not is_absent and validity_plane == NO_PLANE:
        return False
    tile_box = _get_tile_box(tiles, tile_row, tile_column)
    overlap = _intersect_boxes(block.box, tile_box)
    start = overlap.left - tile_box.left
    stop = overlap.right - tile_box.left
    validity_row_bytes = (tiles.tile_width + 7) >> 3
    is_masked = False
    for y in range(overlap.top, overlap.bottom):
        validity_row = as_pointer(validity_plane + (y - tile_box.top) * validity_row_bytes, np.uint8)
        row_bits = as_pointer(block.invalid_bits + 2 * get_pixel_index(block, y, tile_box.left), np.uint16)
        for byte_index in range(start >> 3, (stop + 7) >> 3):
            invalid_byte = 0xFF if is_absent else validity_row[byte_index] ^ 0xFF
            if invalid_byte:
                is_masked = True
                for x in range(max(start, byte_index << 3), min(stop, (byte_index + 1) << 3)):
                    row_bits[x] |= (invalid_byte >> (x & 7) & 1) << lane
    return is_masked


@subroutine
def load_pixels(tiles: WindowTiles, block: SourceBlock, center: Array, multiplier: Array, lanes: Any) -> None:
    """Write the normalized values of the spans of `block` to its buffer, wherever a tile has them, valid or not."""
    centers = as_pointer(block.lane_table + CENTERS_OFFSET, np.float32)
    multipliers = as_pointer(block.lane_table + MULTIPLIERS_OFFSET, np.float32)
    for lane in range(len(lanes)):
        centers[lane] = center[_get_channel(tiles, lane)]
        multipliers[lane] = multiplier[_get_channel(tiles, lane)]
    planes = as_pointer(block.lane_table, np.int64)
    tile_range = _find_tiles(tiles, block.box)
    for tile_row in range(tile_range.top, tile_range.bottom):
        for tile_column in range(tile_range.left, tile_range.right):
            substitute_plane = NO_PLANE
            for lane in range(len(lanes)):
                planes[lane] = tiles.values[tile_row, tile_column, _get_channel(tiles, lane)]
                substitute_plane = max(substitute_plane, planes[lane])
            if substitute_plane == NO_PLANE:
                continue
            for lane in range(len(lanes)):
                if planes[lane] == NO_PLANE:  # Its lane is invalid, so any readable plane will do.
                    planes[lane] = substitute_plane
            _load_tile(tiles, _get_tile_box(tiles, tile_row, tile_column), block, len(lanes))


@inlined
def _load_tile(tiles: WindowTiles, tile_box: Box, block: SourceBlock, lane_count: int) -> None:
    """Load the spans of `block` that lie in one tile, whose planes are in the lane table."""
    planes = as_pointer(block.lane_table, np.int64)
    raw_row_bytes = tiles.tile_width * tiles.item_bytes
    pixel_bytes = lane_count * FLOAT32_BYTES
    last_vector_start = tiles.tile_width - PIXELS_PER_CALL  # A later start would read past the end of the plane.
    for y in range(max(block.box.top, tile_box.top), min(block.box.bottom, tile_box.bottom)):
        start = max(block.spans[y - block.box.top, 0] - tile_box.left, 0)
        stop = min(block.spans[y - block.box.top, 1] - tile_box.left, tiles.tile_width)
        row_offset = (y - tile_box.top) * raw_row_bytes
        target_row = block.pixels + get_pixel_index(block, y, tile_box.left) * pixel_bytes
        if last_vector_start < 0:
            for x in range(start, stop):
                for lane in range(0, lane_count, PLANES_PER_CALL):
                    interleave_pixel(block.lane_table, lane, row_offset + x * tiles.item_bytes, tiles.dtype_index,
                                     target_row + x * pixel_bytes, pixel_bytes)  # fmt: skip
            continue
        later_y = min(y + _PREFETCH_ROWS, block.box.bottom - 1)
        later_start = max(block.spans[later_y - block.box.top, 0] - tile_box.left, 0)
        prefetch_offset = _PREFETCH_ROWS * raw_row_bytes + (later_start - start) * tiles.item_bytes
        for vector_start in range(start, stop, PIXELS_PER_CALL):
            x = min(vector_start, last_vector_start)
            offset = row_offset + x * tiles.item_bytes
            for lane in range(0, lane_count, PLANES_PER_CALL):
                for plane_index in range(PLANES_PER_CALL):
                    prefetch_line(planes[lane + plane_index] + offset + prefetch_offset)
                interleave_pixels(block.lane_table, lane, offset, tiles.dtype_index, target_row + x * pixel_bytes,
                                  pixel_bytes)  # fmt: skip


@subroutine
def zero_invalid_pixels(block: SourceBlock, lanes: Any) -> None:
    """Set the invalid lanes of the pixels in the spans of `block` to 0."""
    pixel_bytes = len(lanes) * FLOAT32_BYTES
    invalid_bits = as_pointer(block.invalid_bits, np.uint16)
    for y in range(block.box.top, block.box.bottom):
        start = get_pixel_index(block, y, block.spans[y - block.box.top, 0])
        stop = get_pixel_index(block, y, block.spans[y - block.box.top, 1])
        for index in range(start, stop):
            if invalid_bits[index]:
                address = block.pixels + index * pixel_bytes
                store_vector(address, select_lanes(load_vector(address, lanes), ~np.int64(invalid_bits[index])))
