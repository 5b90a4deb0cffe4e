"""Windows of stored values before normalization, and the chunks in which the service sends them."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from geoload.backends.tile_source import LocatedWindows
from geoload.filesystems.sendfile import MAP_START_COLUMN, MAP_STOP_COLUMN, STAT_HASH_COLUMN, send_planes
from geoload.filesystems.stat_hashes import NO_STAT_HASH
from geoload.kernels.tile_addresses import TileAddresses
from geoload.kernels.validity import compute_band_valid_masks, find_masked_windows, pack_validity_bits
from geoload.utils.arithmetic import ceil_div
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray

_COPIED_CHUNK_BYTES = 1 << 20  # A chunk of this size is sent while it is still in the CPU cache.
_MAX_LAZY_WINDOW_BYTES = 4 << 20  # A larger window is copied at once, and not while it is being sent.
_MIN_FILE_WINDOW_BYTES = 64 << 10  # Copying a smaller window takes less time than opening its file.
_MAX_FILE_CHUNK_BYTES = 64 << 20  # Sending a file chunk occupies a thread.
_VERIFY_INTERVAL_SECONDS = 0.01


@dataclass
class FileChunk:
    """Whole tiles that can be sent from their shard files to a socket without a copy."""

    file_table: IntArray  # For each window, the row that `send_planes` requires.
    plane_addresses: IntArray  # (window, band)
    plane_bytes: int
    copy_from_window: Callable[[int], Iterator[Array]]  # Copies the values from the given window to the last.
    sent_bytes: int = 0
    has_failed: bool = False

    def __len__(self) -> int:
        """Return the number of bytes that have not been sent."""
        return self.plane_addresses.size * self.plane_bytes - self.sent_bytes

    def send_to_socket(self, socket: int) -> int:
        """Send as many bytes as the socket accepts without a long wait, and return their number.

        If this sets `has_failed`, `copy_remaining` either succeeds or raises an error that names the cause.
        """
        start = self.sent_bytes
        self.sent_bytes, self.has_failed = send_planes(
            socket, self.file_table, self.plane_addresses, self.plane_bytes, start
        )
        return self.sent_bytes - start

    def copy_remaining(self) -> Iterator[Array]:
        """Yield copies of the bytes that have not been sent."""
        window_bytes = self.plane_addresses.shape[1] * self.plane_bytes
        window_index, skipped_bytes = divmod(self.sent_bytes, window_bytes)
        for values in self.copy_from_window(window_index):
            if skipped_bytes:
                yield values.reshape(-1).view(np.uint8)[skipped_bytes:]
            else:
                yield values  # The dtype is kept, since a codec shuffles by item size.
            skipped_bytes = 0


type BodyChunk = Array | FileChunk


class RawWindows:
    """The stored values and the validity of some windows. Values in mapped files are copied only on request.

    Attributes:
        shape: The shape of the values, as (window, band, y, x).
        dtype: The dtype of the values.
        masked_window_indices: The windows that may have an invalid pixel. All other windows are entirely valid.
        validity_bits: For those windows, (window, band, y, x_byte) little-endian bits that are 1 for a valid pixel.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], runs: LocatedWindows, with_values: bool) -> None:
        self.shape = shape
        self.dtype = dtype
        window_count, band_count, height, width = shape
        self._values: Array | TileAddresses = np.empty(0)
        self._verified_time = time.monotonic()
        self._window_bytes = band_count * height * width * dtype.itemsize
        masked_indices = []
        validity_bits = []
        for run, addresses in runs:
            if with_values:
                self._add_values(run, addresses, is_last_run=run.stop >= window_count)
            for index in find_masked_windows(addresses, (height, width)).tolist():
                masked_indices.append(run.start + index)
                validity_bits.append(pack_validity_bits(compute_band_valid_masks(addresses, index, (height, width))))
        self.masked_window_indices = np.array(masked_indices, np.int64)
        bits_shape = (len(masked_indices), band_count, height, ceil_div(width, 8))
        self.validity_bits = np.array(validity_bits, np.uint8).reshape(bits_shape)

    @property
    def memory_bytes(self) -> int:
        """The memory that this object needs until it has been sent, not counting mapped files."""
        if not isinstance(self._values, TileAddresses):
            return self.validity_bits.nbytes + self._values.nbytes
        address_bytes = 2 * self._values.values.nbytes  # For values and for validity.
        chunk_bytes = 2 * max(self._window_bytes, _COPIED_CHUNK_BYTES)  # One is sent while the next is copied.
        return self.validity_bits.nbytes + address_bytes + chunk_bytes

    def get_valid_mask(self) -> Array | None:
        """Return a boolean (window, band, y, x) array that is True for valid pixels, or None if all are valid."""
        if not len(self.masked_window_indices):
            return None
        valid_mask = np.ones(self.shape, np.bool_)
        width = self.shape[-1]
        valid_mask[self.masked_window_indices] = np.unpackbits(self.validity_bits, -1, width, "little")
        return valid_mask

    def read_values(self, window_slice: slice = slice(None)) -> Array:
        """Return the values of a slice of the windows, as (window, band, y, x)."""
        if not isinstance(self._values, TileAddresses):
            return self._values[window_slice]
        addresses = self._values[window_slice]
        if addresses.verify_files and time.monotonic() - self._verified_time > _VERIFY_INTERVAL_SECONDS:
            addresses.verify_files()
            self._verified_time = time.monotonic()
        values = allocate_pooled_array((len(addresses.values), *self.shape[1:]), self.dtype)
        addresses.copy_into(values)
        return values

    def iter_chunks(self) -> Iterator[BodyChunk]:
        """Yield the values, a few windows at a time. Sending each chunk at once saves a pass through main memory."""
        addresses = self._values
        window_count, band_count, *_ = self.shape
        if not isinstance(addresses, TileAddresses) or not addresses.get_mapped_files or not self._are_tiles(addresses):
            yield from self._copy_windows(0, window_count)
            return
        file_table = addresses.get_mapped_files()
        plane_addresses = np.ascontiguousarray(addresses.values[:, 0, 0])
        is_in_file = _find_windows_in_files(file_table, plane_addresses).tolist()
        windows_per_chunk = _MAX_FILE_CHUNK_BYTES // self._window_bytes
        starts = [
            index
            for index in range(window_count)
            if index % windows_per_chunk == 0 or is_in_file[index] != is_in_file[index - 1]
        ]
        plane_bytes = self._window_bytes // band_count
        for start, stop in pairwise([*starts, window_count]):
            if is_in_file[start]:
                copy_from_window = partial(self._verify_and_copy_windows, start, stop)
                yield FileChunk(file_table[start:stop], plane_addresses[start:stop], plane_bytes, copy_from_window)
            else:
                yield from self._copy_windows(start, stop)

    def _add_values(self, run: slice, addresses: TileAddresses, is_last_run: bool) -> None:
        """Copy the values of `run`, or keep their addresses if they are all the values and can be read later."""
        if run.start == 0:
            if is_last_run and addresses.verify_files and self._window_bytes <= _MAX_LAZY_WINDOW_BYTES:
                self._values = addresses
            else:
                self._values = allocate_pooled_array(self.shape, self.dtype)
        if not isinstance(self._values, TileAddresses):
            addresses.copy_into(self._values[run])

    def _are_tiles(self, addresses: TileAddresses) -> bool:
        """Return whether each window is exactly one tile, and is large enough to be sent from its file."""
        is_aligned = addresses.tile_shape == self.shape[2:] and not addresses.offsets.any()
        return is_aligned and self._window_bytes >= _MIN_FILE_WINDOW_BYTES

    def _copy_windows(self, start: int, stop: int) -> Iterator[Array]:
        windows_per_chunk = max(1, _COPIED_CHUNK_BYTES // self._window_bytes)
        for chunk_start in range(start, stop, windows_per_chunk):
            yield self.read_values(slice(chunk_start, min(chunk_start + windows_per_chunk, stop)))

    def _verify_and_copy_windows(self, start: int, stop: int, skipped_count: int) -> Iterator[Array]:
        self._verified_time = -math.inf
        return self._copy_windows(start + skipped_count, stop)


def _find_windows_in_files(file_table: IntArray, plane_addresses: IntArray) -> Array:
    """Return whether all planes of each window lie in the mapping of a file that `send_planes` can verify."""
    is_after_start = file_table[:, MAP_START_COLUMN, None] <= plane_addresses
    is_before_stop = plane_addresses < file_table[:, MAP_STOP_COLUMN, None]
    has_stat_hash = file_table[:, STAT_HASH_COLUMN] != NO_STAT_HASH
    return np.asarray((is_after_start & is_before_stop).all(axis=1) & has_stat_hash)
