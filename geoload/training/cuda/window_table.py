"""The table that tells the device kernel where the pixels of each window are. It is all that a warm batch uploads.

It has one row of int64 for each frame window:

    the columns of a mapping, and the further fixed columns below
    for each channel, its center and multiplier as two float32
    for each visible box, its top, left, bottom and right
    for each tile under the window, row by row, the device address of its values and that of its validity

A tile's values are (channel, y, x), and its validity bits (channel, y, x_byte). As in `TileAddresses`, an address of
`NO_PLANE` means that there are no values, or that all are valid.
"""

from typing import NamedTuple

import numpy as np

from geoload.kernels.assemble import NO_PLANE
from geoload.kernels.resampling.mappings import MAPPING_COLUMN_COUNT
from geoload.utils.types import Array, IntArray

TILE_HEIGHT = MAPPING_COLUMN_COUNT
TILE_WIDTH = TILE_HEIGHT + 1
ROW_OFFSET = TILE_WIDTH + 1  # the position of the source window in its first tile
COLUMN_OFFSET = ROW_OFFSET + 1
HAS_VALIDITY = COLUMN_OFFSET + 1  # whether any tile of the window has validity bits
FIRST_PARAMETER = HAS_VALIDITY + 1
BOX_COLUMN_COUNT = 4

# The last axis of `DeviceTiles.addresses`.
VALUES_ADDRESS = 0
VALIDITY_ADDRESS = 1
ADDRESS_COUNT = 2


class DeviceTiles(NamedTuple):
    """The tiles under some source windows, in device memory."""

    addresses: IntArray  # (window, tile row, tile column, values or validity)
    tile_shapes: IntArray  # (window, 2)
    offsets: IntArray  # (window, 2): the row and column of each window in its first tile
    owners: list[object]  # These keep the addresses valid until the kernel is enqueued.


def count_table_columns(tiles: DeviceTiles, visible_boxes: IntArray, channel_count: int) -> int:
    return FIRST_PARAMETER + channel_count + int(visible_boxes[0].size) + int(tiles.addresses[0].size)


def write_window_table(
    table: IntArray, tiles: DeviceTiles, mappings: IntArray, visible_boxes: IntArray, center: Array, multiplier: Array
) -> None:
    """Fill `table` (window, column). `center` and `multiplier` are float32 (window, channel)."""
    window_count, channel_count = center.shape
    first_box = FIRST_PARAMETER + channel_count
    first_address = first_box + visible_boxes[0].size
    table[:, :MAPPING_COLUMN_COUNT] = mappings
    table[:, TILE_HEIGHT : TILE_WIDTH + 1] = tiles.tile_shapes
    table[:, ROW_OFFSET : COLUMN_OFFSET + 1] = tiles.offsets
    table[:, HAS_VALIDITY] = (tiles.addresses[..., VALIDITY_ADDRESS] != NO_PLANE).any(axis=(1, 2))
    parameters = table[:, FIRST_PARAMETER:first_box].view(np.float32)
    parameters[:, 0::2] = center
    parameters[:, 1::2] = multiplier
    table[:, first_box:first_address] = visible_boxes.reshape(window_count, -1)
    table[:, first_address:] = tiles.addresses.reshape(window_count, -1)
