"""The interface between backends, which say where pixels lie in memory, and the kernel that assembles windows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from geoload.kernels.assemble import NO_PLANE, assemble_windows
from geoload.kernels.d4 import TRANSPOSE, TRANSPOSE_BLOCK_SIDE
from geoload.kernels.memory import allocate_staging_buffer
from geoload.model.axes import WINDOW_AXES, check_axes
from geoload.utils.types import Array, IntArray, Shape

STAGING_BYTES = 2048  # Rows collect in a buffer that stays in the first-level cache, and leave it together.
_TRANSPOSED_STAGING_BYTES = 256 << 10  # Transposed rows leave as columns, and short columns are scattered writes.
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True, kw_only=True)
class TileAddresses:
    """The memory addresses of the tiles under some windows. A plane is one band of one tile, in row-major order."""

    dtype: np.dtype[Any]
    tile_shape: Shape
    values: IntArray  # (window, tile row, tile column, channel): the address of each plane, or `NO_PLANE`
    validity: IntArray  # the same for planes of little-endian bits, 1 for valid. `NO_PLANE` means all valid.
    offsets: IntArray  # (window, 2): the row and column of each window in its first tile
    owners: object  # the objects that keep the addresses valid
    # Set if the addresses may be read later. It raises if a mapped file has been truncated in the meantime.
    verify_files: Callable[[], None] | None = None
    # Set if the planes lie in mapped files. It returns the file of each window's first tile, for `send_planes`.
    get_mapped_files: Callable[[], IntArray] | None = None
    # Set if the values arrive through one reused buffer, and so can be read only once and in order. It blocks until
    # the window with the given index has arrived, and returns the number of windows that have arrived.
    wait_for_window: Callable[[int], int] | None = None
    first_window_index: int = 0  # the index that `wait_for_window` has for the first of these windows

    @classmethod
    def from_array(
        cls,
        values: Array,
        masked_window_indices: IntArray,
        validity_bits: Array,
        bands: IntArray,
        slots: IntArray | None = None,
    ) -> Self:
        """Treat each window of `values` (window, band, y, x) as one tile.

        `validity_bits` holds the packed validity of the windows `masked_window_indices`. `bands` gives each channel's
        band, or -1 for no data. `slots` gives each window's index in `values`, and defaults to the same order.
        """
        assert values.flags.c_contiguous and validity_bits.flags.c_contiguous
        value_addresses = _compute_plane_addresses(values, bands)
        if slots is not None:
            value_addresses = value_addresses[slots]
        validity_addresses = np.full_like(value_addresses, NO_PLANE)
        validity_addresses[masked_window_indices] = _compute_plane_addresses(validity_bits, bands)
        _, _, height, width = values.shape
        return cls(
            dtype=values.dtype,
            tile_shape=(height, width),
            values=value_addresses,
            validity=validity_addresses,
            offsets=np.zeros((len(value_addresses), 2), np.int64),
            owners=(values, validity_bits),
        )

    @classmethod
    def from_valid_array(cls, values: Array) -> Self:
        """Treat each window of `values` (window, band, y, x) as one tile without invalid pixels."""
        return cls.from_array(values, np.arange(0), np.empty((0, 0, 0, 0), np.uint8), np.arange(values.shape[1]))

    def __getitem__(self, windows: slice) -> Self:
        return replace(
            self,
            values=self.values[windows],
            validity=self.validity[windows],
            offsets=self.offsets[windows],
            get_mapped_files=None,
            first_window_index=self.first_window_index + (windows.start or 0),
        )

    def split_channels(self) -> Self:
        """Return each channel of each window as a separate window, so that validity can be read for each channel."""
        _, tile_row_count, tile_column_count, channel_count = self.values.shape
        shape = (-1, tile_row_count, tile_column_count, 1)
        return replace(
            self,
            values=np.ascontiguousarray(np.moveaxis(self.values, -1, 1)).reshape(shape),
            validity=np.ascontiguousarray(np.moveaxis(self.validity, -1, 1)).reshape(shape),
            offsets=self.offsets.repeat(channel_count, axis=0),
        )

    def normalize_into(
        self,
        image: Array,
        center: Array,
        multiplier: Array,
        output_channels: IntArray | None = None,
        d4_codes: IntArray | None = None,
    ) -> None:
        """Write `(x - center) * multiplier` to float32 `image` (window, channel, y, x), and 0 for invalid values.

        `center` and `multiplier` are float32 (window, channel). `output_channels` gives the channels of `image` to
        write, if it also has others. `d4_codes` gives each window's flips and transposition.
        """
        output_channels = self.validate_output(image, _FLOAT32, output_channels)
        window_count, _, height, width = image.shape
        if d4_codes is None:
            d4_codes = np.zeros(window_count, np.int64)
        assert len(d4_codes) == window_count and (height == width or not (d4_codes & TRANSPOSE).any())
        is_float16 = True if self.dtype == np.float16 else None
        raw_prototype = np.empty(0, np.uint16 if is_float16 else self.dtype)
        staging, staging_heights = _allocate_staging(image)
        for ready in self.iter_ready_ranges():
            assemble_windows(self.values[ready], self.validity[ready], self.offsets[ready], self.tile_shape,
                             raw_prototype, image[ready], output_channels, center[ready], multiplier[ready],
                             is_float16, d4_codes[ready], staging, staging_heights)  # fmt: skip

    def copy_into(self, values: Array) -> None:
        """Write the raw values, valid or not, to `values` (window, channel, y, x), and 0 where there is no tile."""
        output_channels = self.validate_output(values, self.dtype, None)
        window_count, _, _, width = values.shape
        output = values.view(f"u{self.dtype.itemsize}")  # All dtypes of one size share a compiled kernel.
        d4_codes = np.zeros(window_count, np.int64)
        row_count = max(1, STAGING_BYTES // (width * values.itemsize))
        unused_staging = output
        for ready in self.iter_ready_ranges():
            assemble_windows(self.values[ready], self.validity[ready], self.offsets[ready], self.tile_shape,
                             output, output[ready], output_channels, None, None,
                             None, d4_codes[ready], unused_staging, (row_count, row_count))  # fmt: skip

    def iter_ready_ranges(self) -> Iterator[slice]:
        """Yield consecutive ranges of windows, each as soon as its values have arrived."""
        window_count = len(self.values)
        start = 0
        while start < window_count:
            stop = window_count
            if self.wait_for_window:
                stop = self.wait_for_window(self.first_window_index + start) - self.first_window_index
            yield slice(start, stop)
            start = stop

    def validate_output(self, output: Array, dtype: np.dtype[Any], output_channels: IntArray | None) -> IntArray:
        """Check the shape of `output`, because the kernel checks no bounds. Return the channels to write."""
        window_count, _, _, channel_count = self.values.shape
        if output_channels is None:
            output_channels = np.arange(channel_count)
            band_count = channel_count
        else:
            band_count = max(output.shape[1], output_channels.max() + 1)
        expected = {"window": window_count, "band": band_count, "y": output.shape[2], "x": output.shape[3]}
        check_axes("A batch", WINDOW_AXES, output.shape, expected, "This is a bug in geoload: please report it.")
        assert output.flags.c_contiguous and output.dtype == dtype and len(output_channels) == channel_count
        return output_channels


def _compute_plane_addresses(array: Array, bands: IntArray) -> IntArray:
    """Return the addresses (window, 1, 1, channel) of the `bands` of an array (window, band, y, x)."""
    window_count, band_count, height, width = array.shape
    plane_indices = np.arange(window_count)[:, None] * band_count + bands
    addresses = array.ctypes.data + plane_indices * (height * width * array.itemsize)
    return np.where(bands < 0, NO_PLANE, addresses)[:, None, None]


def _allocate_staging(image: Array) -> tuple[Array, Shape]:
    """Return the `staging` and `staging_heights` arguments of `assemble_windows`."""
    _, _, height, width = image.shape
    row_bytes = width * image.itemsize
    plain_height = max(1, STAGING_BYTES // row_bytes)
    block_row_count = max(1, _TRANSPOSED_STAGING_BYTES // (TRANSPOSE_BLOCK_SIDE * row_bytes))
    transposed_height = min(height, block_row_count * TRANSPOSE_BLOCK_SIDE)
    scratch_length = max(width, TRANSPOSE_BLOCK_SIDE * transposed_height)
    staging = allocate_staging_buffer(image, max(plain_height, transposed_height) * width + scratch_length)
    return staging, (plain_height, transposed_height)
