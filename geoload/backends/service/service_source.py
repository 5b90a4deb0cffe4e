"""The tile source for a service. It receives raw values, which the client normalizes with the usual kernel."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from geoload.backends.policy import get_backend_policy
from geoload.backends.raw_windows import RawWindows
from geoload.backends.service.connection import Connection
from geoload.backends.service.messages import MAX_SERVED_SIDE, MAX_WINDOWS, estimate_window_bytes
from geoload.backends.service.wire import BatchDecoder, create_decompressing_reader
from geoload.backends.tile_source import AccessHints, LocatedWindows
from geoload.errors import TransientError
from geoload.kernels.tile_addresses import TileAddresses
from geoload.model.boxes import Box
from geoload.model.layer import ZERO_BAND, Layer
from geoload.model.types import Compression
from geoload.model.windows import Windows
from geoload.utils.arithmetic import ceil_div
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray

_MAX_CELL_SIDE = 4096
_ALL_VALID_BITS = 0xFF
# All windows of a request have one size, so windows with different extents are requested a few at a time.
_RAGGED_REQUEST_BYTES = 4 << 20


class _Progress(NamedTuple):
    """How many windows of a request have been received, and the validity of all its windows."""

    received_count: int
    masked_window_indices: IntArray
    validity_bits: Array


class ServiceSource:
    """A `TileSource` that requests windows from the `/batch` route of a service. Values arrive as `dtype`."""

    access_hints = AccessHints(has_request_latency=True)

    def __init__(self, connection: Connection, compression: Compression, layer: Layer, dtype: np.dtype[Any]) -> None:
        self._connection = connection
        self._compression = compression
        self._layer = layer
        self._dtype = dtype

    def locate_tiles(self, windows: Windows, bands: IntArray, with_values: bool = True) -> LocatedWindows:
        """Yield the addresses of the windows of each request, while its values are still being received."""
        requested_bands = np.unique(bands[bands != ZERO_BAND])
        channels = np.where(bands == ZERO_BAND, ZERO_BAND, np.searchsorted(requested_bands, bands))
        window_bytes = estimate_window_bytes(len(requested_bands), windows.size, self._dtype.itemsize)
        max_request_bytes = get_backend_policy().max_request_bytes
        if window_bytes > max_request_bytes or max(windows.size) > MAX_SERVED_SIDE:
            for index in range(len(windows)):
                run = slice(index, index + 1)
                yield (
                    run,
                    self._fetch_in_cells(windows[run].shrink_to_extents(), requested_bands, channels, with_values),
                )
            return
        windows_per_request = min(max_request_bytes // window_bytes, MAX_WINDOWS)
        if windows.extents is not None:
            windows_per_request = min(windows_per_request, ceil_div(_RAGGED_REQUEST_BYTES, window_bytes))
        for start in range(0, len(windows), windows_per_request):
            run = slice(start, min(start + windows_per_request, len(windows)))
            run_windows = windows[run].shrink_to_extents()
            with self._stream_windows(run_windows, requested_bands, channels, with_values) as addresses:
                yield run, addresses

    def prefetch_tiles(self, windows: Windows, bands: IntArray) -> None:
        """Return None, since every read needs a request."""

    @contextmanager
    def _stream_windows(
        self, windows: Windows, bands: IntArray, channels: IntArray, with_values: bool
    ) -> Iterator[TileAddresses]:
        """Request `bands` of `windows`, and yield addresses whose values arrive as a kernel asks for them.

        Every chunk of windows is received into the same buffer, so all addresses are known in advance. `channels`
        gives the index into `bands` of each output channel.
        """
        window_bytes = estimate_window_bytes(len(bands), windows.size, self._dtype.itemsize)
        windows_per_chunk = min(max(1, get_backend_policy().receive_buffer_bytes // window_bytes), len(windows))
        buffer = allocate_pooled_array((windows_per_chunk, len(bands), *windows.size), self._dtype)
        with closing(self._receive_chunks(windows, bands, buffer if with_values else None)) as chunks:
            received_count, masked_indices, validity_bits = next(chunks)
            receiver = _ChunkReceiver(chunks, received_count, windows_per_chunk)
            slots = np.arange(len(windows)) % windows_per_chunk
            addresses = TileAddresses.from_array(buffer, masked_indices, validity_bits, channels, slots)
            yield replace(addresses, wait_for_window=receiver.wait_for_window)
            for _ in chunks:  # Reads the response to its end, so that the connection can be reused.
                pass

    def _receive_chunks(
        self, windows: Windows, bands: IntArray, buffer: Array | None
    ) -> Generator[_Progress, None, None]:
        """Fill `buffer` with one chunk of windows after another, or receive only their validity if it is None.

        After a transient error, the windows that have not been received are requested again.
        """
        window_count = len(windows)
        received_count = 0
        backoff = None
        while received_count < window_count:
            try:
                with self._request_batch(windows[received_count:], bands, buffer is not None) as decoder:
                    shape = (window_count - received_count, len(bands), *windows.size)
                    response_validity = decoder.read_validity(shape)
                    if received_count == 0:  # A later response covers only the remaining windows.
                        validity = response_validity
                    if buffer is not None:
                        decoder.expect_array("values", shape, self._dtype)
                    while received_count < window_count:
                        if buffer is None:
                            received_count = window_count
                        else:
                            chunk = buffer[: window_count - received_count]
                            decoder.read_into(chunk)
                            received_count += len(chunk)
                        backoff = None  # After progress, the next error starts a new outage.
                        yield _Progress(received_count, *validity)
            except TransientError as error:
                if received_count < window_count:
                    backoff = backoff or self._connection.create_backoff()
                    backoff.wait_before_retry(error)

    @contextmanager
    def _request_batch(self, windows: Windows, bands: IntArray, with_values: bool) -> Iterator[BatchDecoder]:
        band_names = None
        if len(bands) < len(self._layer.bands):
            band_names = [self._layer.bands[band] for band in bands]
        height, width = windows.size
        request = {
            "windows": windows.locations.tolist(),
            "height": height,
            "width": width,
            "layer": self._layer.name,
            "bands": band_names,
            "packed": True,
            "values": with_values,
            "compression": self._compression,
        }
        url = self._connection.url
        with self._connection.post_json("/batch", request) as read_into:
            if self._compression == "none":
                yield BatchDecoder(read_into, url)
            else:
                yield BatchDecoder(create_decompressing_reader(read_into, url), url)

    def _fetch_in_cells(self, window: Windows, bands: IntArray, channels: IntArray, with_values: bool) -> TileAddresses:
        """Assemble one window that is too large for a request from square cells."""
        cell_side = _MAX_CELL_SIDE
        max_request_bytes = get_backend_policy().max_request_bytes
        while estimate_window_bytes(len(bands), (cell_side, cell_side), self._dtype.itemsize) > max_request_bytes:
            cell_side //= 2
        height, width = window.size
        window_box = Box(0, 0, height, width)
        values = allocate_pooled_array((1, len(bands), height, width), self._dtype)
        validity_bits = np.full((1, len(bands), height, ceil_div(width, 8)), _ALL_VALID_BITS, np.uint8)
        for square in window_box.list_cells((cell_side, cell_side)):
            cell = square.intersect(window_box)
            if cell is None:
                continue
            cell_window = Windows.from_origins(window.scene_indices, window.origins + cell.top_left, cell.shape)
            runs = self.locate_tiles(cell_window, bands, with_values)
            raw_cell = RawWindows((1, len(bands), *cell.shape), self._dtype, runs, with_values)
            if with_values:
                values[:, *cell.get_slices_in(window_box)] = raw_cell.read_values()
            if len(raw_cell.masked_window_indices):
                byte_columns = slice(cell.left // 8, ceil_div(cell.right, 8))
                validity_bits[:, :, cell.top : cell.bottom, byte_columns] = raw_cell.validity_bits
        return TileAddresses.from_array(values, np.arange(1), validity_bits, channels)


class _ChunkReceiver:
    """Receives the chunks of a response on demand. Each chunk overwrites the previous one."""

    def __init__(self, chunks: Iterator[_Progress], received_count: int, windows_per_chunk: int) -> None:
        self._chunks = chunks
        self._received_count = received_count
        self._windows_per_chunk = windows_per_chunk

    def wait_for_window(self, window_index: int) -> int:
        """Receive chunks until the buffer holds this window, and return the number of windows received so far."""
        buffered_chunk_index = (self._received_count - 1) // self._windows_per_chunk
        assert window_index // self._windows_per_chunk >= buffered_chunk_index, "A later chunk has overwritten it."
        while self._received_count <= window_index:
            self._received_count = next(self._chunks).received_count
        return self._received_count
