"""Copying the raw values of windows that differ in size into one buffer."""

import numpy as np

from geoload.kernels.assemble import assemble_windows
from geoload.kernels.jit import kernel
from geoload.kernels.tile_addresses import STAGING_BYTES, TileAddresses
from geoload.utils.types import Array, IntArray, Shape


def pack_windows(addresses: TileAddresses, extents: IntArray, buffer: Array, byte_offsets: IntArray) -> None:
    """Write each window's values (channel, y, x), with its shape in `extents`, to uint8 `buffer` at its offset."""
    items = buffer.view(f"u{addresses.dtype.itemsize}")  # All dtypes of one size share a compiled kernel.
    item_offsets = byte_offsets // items.itemsize
    channels = np.arange(addresses.values.shape[-1])
    d4_codes = np.zeros(1, np.int64)
    for ready in addresses.iter_ready_ranges():
        _pack_windows(addresses.values[ready], addresses.validity[ready], addresses.offsets[ready],
                      addresses.tile_shape, channels, d4_codes, extents[ready], items, item_offsets[ready])  # fmt: skip


@kernel()
def _pack_windows(values: IntArray, validity: IntArray, offsets: IntArray, tile_shape: Shape, channels: IntArray,
                  d4_codes: IntArray, extents: IntArray, items: Array, item_offsets: IntArray) -> None:  # fmt: skip
    for window in range(len(values)):
        height = extents[window, 0]
        width = extents[window, 1]
        start = item_offsets[window]
        output = items[start : start + len(channels) * height * width].reshape((1, len(channels), height, width))
        row_count = max(1, STAGING_BYTES // (width * items.itemsize))
        assemble_windows(values[window:], validity[window:], offsets[window:], tile_shape, output, output, channels,
                         None, None, None, d4_codes, output, (row_count, row_count))  # fmt: skip
