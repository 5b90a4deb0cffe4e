"""The kernel that zooms, rotates and normalizes images in one pass over their tiles.

It works block by block, so that a block's interleaved source pixels stay in the processor's second-level cache.
"""

from typing import Any, NamedTuple

import numpy as np

from geoload.kernels.jit import inlined, kernel, subroutine
from geoload.kernels.memory import CACHE_LINE_BYTES, as_pointer, finish_streaming, stream_bytes
from geoload.kernels.resampling.filtering import (
    AXIS_WEIGHT_BYTES,
    MAX_ROW_LENGTH,
    OutputRow,
    exclude_invalid_taps,
    filter_row,
)
from geoload.kernels.resampling.interleaving import (
    FLOAT32_BYTES,
    LANE_TABLE_BYTES,
    MAX_LANE_COUNT,
    PIXELS_PER_CALL,
    PLANES_PER_CALL,
    RAW_DTYPES,
    deinterleave_pixels,
)
from geoload.kernels.resampling.mappings import (
    FRACTION_BITS,
    MAX_RADIUS_PIXELS,
    Mapping,
    count_taps,
    get_mapping,
    map_pixel,
)
from geoload.kernels.resampling.source_blocks import (
    ALL_INVALID,
    ALL_VALID,
    PARTLY_VALID,
    ROW_MARGIN,
    SourceBlock,
    WindowTiles,
    load_pixels,
    locate_taps,
    mark_invalid_pixels,
    zero_invalid_pixels,
)
from geoload.kernels.tile_addresses import TileAddresses
from geoload.model.boxes import Box
from geoload.utils.arithmetic import ceil_div, round_up
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray, Shape

_MIN_BLOCK_WIDTH = 16  # A row of this many float32 values is one cache line.
_MAX_BLOCK_HEIGHT = 64
_SOURCE_BLOCK_BYTES = 512 << 10
_MIN_SOURCE_PIXEL_COUNT = 12_288  # This holds the source of one row of `_MIN_BLOCK_WIDTH` at the largest radius.
_MAX_SOURCE_ROW_COUNT = (MAX_ROW_LENGTH + _MAX_BLOCK_HEIGHT + 3) * MAX_RADIUS_PIXELS
_NARROWING_PENALTY = 1.25  # Wide blocks read and write longer runs, which is worth a somewhat larger source.
_STAGED_PLANE_BYTES = (MAX_ROW_LENGTH + 16) * FLOAT32_BYTES  # The padding keeps the planes in different cache sets.


class _Buffers(NamedTuple):
    """The addresses of the kernel's scratch memory."""

    source_pixels: int
    invalid_bits: int
    y_weights: int
    x_weights: int
    filtered_pixels: int
    staged_planes: int
    lane_table: int


def resample_images(addresses: TileAddresses, mappings: IntArray, visible_boxes: IntArray, center: Array,
                    multiplier: Array, output_channels: IntArray, image: Array, valid_mask: Array) -> None:  # fmt: skip
    """Write the resampled `(x - center) * multiplier` to the `output_channels` of `image` (window, channel, y, x).

    `addresses` holds the source windows, and `visible_boxes` (window, box, 4) their parts that may be shown, which must
    lie within the windows' extents. A channel is 0 where its nearest source pixel is invalid. The boolean `valid_mask`
    (window, y, x) is set where any channel is valid, and is unchanged elsewhere.
    """
    output_channels = addresses.validate_output(image, np.dtype(np.float32), output_channels)
    assert valid_mask.flags.c_contiguous and valid_mask.shape == image[:, 0].shape
    channel_count = len(output_channels)
    pass_count = ceil_div(channel_count, MAX_LANE_COUNT)
    lane_count = round_up(ceil_div(channel_count, pass_count), PLANES_PER_CALL)
    pixel_bytes = lane_count * FLOAT32_BYTES
    max_source_pixel_count = round_up(
        max(_SOURCE_BLOCK_BYTES // pixel_bytes, _MIN_SOURCE_PIXEL_COUNT), CACHE_LINE_BYTES
    )
    buffer_sizes = _Buffers(
        source_pixels=(max_source_pixel_count + 2 * ROW_MARGIN) * pixel_bytes,
        invalid_bits=max_source_pixel_count * np.dtype(np.uint16).itemsize,
        y_weights=AXIS_WEIGHT_BYTES,
        x_weights=AXIS_WEIGHT_BYTES,
        filtered_pixels=MAX_ROW_LENGTH * pixel_bytes,
        staged_planes=lane_count * _STAGED_PLANE_BYTES,
        lane_table=LANE_TABLE_BYTES,
    )
    scratch = allocate_pooled_array((sum(buffer_sizes),), np.uint8)
    buffer_addresses = scratch.ctypes.data + np.cumsum(buffer_sizes) - buffer_sizes
    spans = np.empty((_MAX_SOURCE_ROW_COUNT, 2), np.int64)
    raw_format = (RAW_DTYPES.index(addresses.dtype.name), addresses.dtype.itemsize)
    for ready in addresses.iter_ready_ranges():
        _resample_images(addresses.values[ready], addresses.validity[ready], addresses.offsets[ready],
                         addresses.tile_shape, raw_format, mappings[ready], visible_boxes[ready],
                         center[ready], multiplier[ready], output_channels, image[ready],
                         valid_mask[ready].view(np.uint8), tuple(buffer_addresses.tolist()), spans,
                         max_source_pixel_count, (0,) * lane_count)  # fmt: skip


@kernel()
def _resample_images(values: IntArray, validity: IntArray, offsets: IntArray, tile_shape: Shape,
                     raw_format: tuple[int, int], mappings: IntArray, visible_boxes: IntArray, center: Array,
                     multiplier: Array, output_channels: IntArray, image: Array, valid_mask: Array,
                     buffer_addresses: tuple[int, ...], spans: IntArray, max_source_pixel_count: int,
                     lanes: Any) -> None:  # fmt: skip
    window_count, _, height, width = image.shape
    tile_height, tile_width = tile_shape
    dtype_index, item_bytes = raw_format
    lane_count = len(lanes)
    buffers = _Buffers(*buffer_addresses)
    source_pixels = buffers.source_pixels + ROW_MARGIN * lane_count * FLOAT32_BYTES
    for window in range(window_count):
        mapping = get_mapping(mappings, window)
        block_height, block_width = _choose_block_shape(mapping, height, width, max_source_pixel_count)
        for first_channel in range(0, len(output_channels), lane_count):
            tiles = WindowTiles(values[window], validity[window], -offsets[window, 0], -offsets[window, 1], tile_height,
                                tile_width, dtype_index, item_bytes, visible_boxes[window], first_channel)  # fmt: skip
            channels = output_channels[first_channel : first_channel + lane_count]
            for top in range(0, height, block_height):
                for left in range(0, width, block_width):
                    output_box = Box(top, left, min(top + block_height, height), min(left + block_width, width))
                    box = locate_taps(mapping, output_box, spans)
                    pitch = box.right - box.left + ROW_MARGIN
                    block = SourceBlock(box, pitch, source_pixels, buffers.invalid_bits, spans, buffers.lane_table)
                    state = mark_invalid_pixels(tiles, block, lane_count)
                    if state != ALL_INVALID:
                        load_pixels(tiles, block, center[window], multiplier[window], lanes)
                    if state == PARTLY_VALID:
                        zero_invalid_pixels(block, lanes)
                    _write_block(mapping, block, state, output_box, buffers, image[window], channels,
                                 valid_mask[window], lanes)  # fmt: skip
    finish_streaming()


@subroutine
def _choose_block_shape(mapping: Mapping, height: int, width: int, max_source_pixel_count: int) -> Shape:
    """Return the height and width of the largest output block whose source fits in the buffers."""
    block_height = min(height, _MAX_BLOCK_HEIGHT)
    block_width = MAX_ROW_LENGTH
    while block_width >= 2 * max(width, _MIN_BLOCK_WIDTH):
        block_width //= 2
    while _count_source_pixels(mapping, block_height, block_width) > max_source_pixel_count:
        shorter_count = _count_source_pixels(mapping, (block_height + 1) // 2, block_width)
        narrower_count = _count_source_pixels(mapping, block_height, block_width // 2)
        prefers_narrower = narrower_count * _NARROWING_PENALTY < shorter_count and block_width > _MIN_BLOCK_WIDTH
        if prefers_narrower or block_height == 1:
            block_width //= 2
        else:
            block_height = (block_height + 1) // 2
    return block_height, block_width


@inlined
def _count_source_pixels(mapping: Mapping, block_height: int, block_width: int) -> int:
    """Return an upper bound for the size of the buffers of a block's `SourceBlock`."""
    y_extent = (block_height - 1) * abs(mapping.y_per_row) + (block_width - 1) * abs(mapping.y_per_column)
    x_extent = (block_height - 1) * abs(mapping.x_per_row) + (block_width - 1) * abs(mapping.x_per_column)
    margin = count_taps(mapping.radius) + 1
    return ((y_extent >> FRACTION_BITS) + margin) * ((x_extent >> FRACTION_BITS) + margin + ROW_MARGIN)


@subroutine
def _write_block(mapping: Mapping, block: SourceBlock, state: int, output_box: Box, buffers: _Buffers, image: Array,
                 channels: IntArray, valid_mask: Array, lanes: Any) -> None:  # fmt: skip
    """Filter each row of `output_box`, and write it to the `channels` of one window's `image` and to `valid_mask`."""
    _, height, width = image.shape
    length = output_box.right - output_box.left
    pixel_bytes = len(lanes) * FLOAT32_BYTES
    if state == ALL_INVALID:
        for lane in range(len(lanes)):
            staged_values = as_pointer(buffers.staged_planes + lane * _STAGED_PLANE_BYTES, np.float32)
            for pixel in range(length):
                staged_values[pixel] = 0
    for output_y in range(output_box.top, output_box.bottom):
        first_pixel = output_y * width + output_box.left
        if state != ALL_INVALID:
            y, x = map_pixel(mapping, output_y, output_box.left)
            row = OutputRow(length, y, x, buffers.y_weights, buffers.x_weights, buffers.filtered_pixels)
            filter_row(row, mapping, block, lanes)
            valid_row = as_pointer(np.int64(valid_mask.ctypes.data) + first_pixel, np.uint8)
            if state == ALL_VALID:
                for pixel in range(length):
                    valid_row[pixel] = True
            else:
                exclude_invalid_taps(row, mapping, block, valid_row, lanes)
            for pixel in range(0, length, PIXELS_PER_CALL):
                for lane in range(0, len(lanes), PLANES_PER_CALL):
                    source = buffers.filtered_pixels + pixel * pixel_bytes + lane * FLOAT32_BYTES
                    target = buffers.staged_planes + lane * _STAGED_PLANE_BYTES + pixel * FLOAT32_BYTES
                    deinterleave_pixels(source, pixel_bytes, target, _STAGED_PLANE_BYTES)
        for lane in range(len(channels)):
            target = np.int64(image.ctypes.data) + (channels[lane] * height * width + first_pixel) * FLOAT32_BYTES
            stream_bytes(target, buffers.staged_planes + lane * _STAGED_PLANE_BYTES, length * FLOAT32_BYTES)
