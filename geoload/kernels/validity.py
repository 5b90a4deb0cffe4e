"""Validity masks of windows, computed from the bit planes of the tiles under them. True and 1 mean valid."""

import numpy as np

from geoload.kernels.assemble import NO_PLANE
from geoload.kernels.jit import kernel
from geoload.kernels.memory import as_pointer
from geoload.kernels.tile_addresses import TileAddresses
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Array, IntArray, Shape

# For each value of a byte, its eight bits as eight booleans in one word.
_UNPACKED_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)


def pack_validity_bits(valid_mask: Array) -> Array:
    """Return the stored form of a mask: eight pixels of a row in each byte, with the first in the lowest bit."""
    return np.packbits(valid_mask, axis=-1, bitorder="little")


def write_valid_mask(addresses: TileAddresses, valid_mask: Array) -> None:
    """Fill the boolean `valid_mask` (window, y, x) with True where at least one channel is valid."""
    assert valid_mask.flags.c_contiguous and len(valid_mask) == len(addresses.values)
    tile_height, tile_width = addresses.tile_shape
    row_bytes = ceil_div(tile_width, 8)
    merged_bits = np.empty(tile_height * row_bytes, np.uint8)
    unpacked_row = np.empty(row_bytes, np.uint64)
    _write_valid_mask(addresses.values, addresses.validity, addresses.offsets, addresses.tile_shape,
                      valid_mask.view(np.uint8), merged_bits, unpacked_row)  # fmt: skip


def compute_band_valid_masks(addresses: TileAddresses, window_index: int, size: Shape) -> Array:
    """Return the boolean mask (channel, y, x) of one window."""
    _, _, _, channel_count = addresses.values.shape
    valid_masks = np.empty((channel_count, *size), np.bool_)
    write_valid_mask(addresses[window_index : window_index + 1].split_channels(), valid_masks)
    return valid_masks


def find_masked_windows(addresses: TileAddresses, size: Shape | IntArray) -> IntArray:
    """Return the indices of the windows that may hold an invalid value. `size` may differ by window, as (window, 2)."""
    _, tile_row_count, tile_column_count, _ = addresses.values.shape
    tile_height, tile_width = addresses.tile_shape
    bottoms, rights = (addresses.offsets + size).T
    is_row_used = np.arange(tile_row_count) * tile_height < bottoms[:, None]
    is_column_used = np.arange(tile_column_count) * tile_width < rights[:, None]
    is_tile_masked = ((addresses.values == NO_PLANE) | (addresses.validity != NO_PLANE)).any(axis=3)
    return np.flatnonzero((is_tile_masked & is_row_used[:, :, None] & is_column_used[:, None, :]).any(axis=(1, 2)))


@kernel()
def _write_valid_mask(values: IntArray, validity: IntArray, offsets: IntArray, tile_shape: Shape, output: Array,
                      merged_bits: Array, unpacked_row: Array) -> None:  # fmt: skip
    window_count, height, width = output.shape
    _, tile_row_count, tile_column_count, channel_count = values.shape
    tile_height, tile_width = tile_shape
    row_bytes = (tile_width + 7) >> 3
    output_address = np.int64(output.ctypes.data)
    unpacked_pixels = as_pointer(np.int64(unpacked_row.ctypes.data), np.uint8)
    for window in range(window_count):
        for tile_row in range(tile_row_count):
            tile_top = tile_row * tile_height - offsets[window, 0]
            for tile_column in range(tile_column_count):
                tile_left = tile_column * tile_width - offsets[window, 1]

                # Merge the channels. If none has data, both flags stay False.
                is_all_valid = False
                has_merged_bits = False
                for channel in range(channel_count):
                    if values[window, tile_row, tile_column, channel] == NO_PLANE:
                        continue
                    validity_plane = validity[window, tile_row, tile_column, channel]
                    if validity_plane == NO_PLANE:
                        is_all_valid = True
                        break
                    bits = as_pointer(validity_plane, np.uint8)
                    for index in range(len(merged_bits)):
                        merged_bits[index] = merged_bits[index] | bits[index] if has_merged_bits else bits[index]
                    has_merged_bits = True
                is_uniform = is_all_valid or not has_merged_bits

                top = max(tile_top, 0)
                bottom = min(tile_top + tile_height, height)
                left = max(tile_left, 0)
                column_count = min(tile_left + tile_width, width) - left
                if column_count == width and is_uniform:
                    rows = as_pointer(output_address + (window * height + top) * width, np.uint8)
                    for index in range((bottom - top) * width):
                        rows[index] = is_all_valid
                    continue
                for y in range(top, bottom):
                    row = as_pointer(output_address + (window * height + y) * width + left, np.uint8)
                    if is_uniform:
                        for x in range(column_count):
                            row[x] = is_all_valid
                    else:
                        for index in range(row_bytes):
                            unpacked_row[index] = _UNPACKED_BYTES[merged_bits[(y - tile_top) * row_bytes + index]]
                        for x in range(column_count):
                            row[x] = unpacked_pixels[np.uint64(left - tile_left + x)]
