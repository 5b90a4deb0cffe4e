"""`device_cache`: raw tiles that stay in device memory, so that a later batch uploads only its window table.

Tiles are added on first use until the budget is spent, and are never evicted: a shuffled epoch reads all tiles equally
often, so replacing one with another would save no copy.
"""

import threading
from collections.abc import Iterable
from itertools import batched

import numpy as np
import torch

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.channels import ChannelGroup
from geoload.executors.threads import run_in_threads
from geoload.kernels.assemble import NO_PLANE
from geoload.model.windows import Windows
from geoload.training.cuda.staging import count_validity_bytes, count_value_bytes, upload_windows
from geoload.training.cuda.window_table import ADDRESS_COUNT, VALUES_ADDRESS, DeviceTiles
from geoload.training.cuda.work_queue import WorkQueue
from geoload.utils.types import Array, IntArray

_NOT_LOADED = -1  # These two are states of a tile, in place of the address of its values.
_LOADING = -2
_LOAD_BYTES = 8 << 20  # A thread uploads this much at a time.


class DeviceTileCache:
    """The cached tiles of some channel groups, which share one allocation of at most `max_bytes`. It is thread-safe.

    Attributes:
        holds_all_tiles: Whether the budget suffices for the values of every tile.
    """

    def __init__(self, queue: WorkQueue, channel_groups: Iterable[ChannelGroup], max_bytes: int) -> None:
        self._queue = queue
        self._tables = {_get_key(group): _TileTable(group) for group in channel_groups}
        tables = self._tables.values()
        self.holds_all_tiles = sum(table.tile_count * table.value_bytes for table in tables) <= max_bytes
        required_bytes = sum(table.tile_count * table.max_tile_bytes for table in tables)
        with queue.use_stream():
            self._memory = torch.empty(min(max_bytes, required_bytes), dtype=torch.uint8, device=queue.device)
        self._lock = threading.Lock()
        self._used_bytes = 0
        self._reserved_bytes = 0  # This is an upper bound for the tiles that are being loaded.

    @property
    def device(self) -> torch.device:
        return self._queue.device

    def locate_tiles(self, group: ChannelGroup, windows: Windows) -> tuple[DeviceTiles, Array]:
        """Return the tiles under `windows`, and a mask of the windows that lack one, whose tiles must not be read.

        Missing tiles are loaded if they fit. Their copies are enqueued before this returns.
        """
        table = self._tables[_get_key(group)]
        tile_indices, offsets = table.backend.tiling.find_overlapping_tiles(windows)
        with self._lock:
            addresses = table.addresses[tile_indices]
        is_missing = addresses[..., VALUES_ADDRESS] < NO_PLANE
        if is_missing.any() and self._load_tiles(table, np.unique(tile_indices[is_missing])):
            with self._lock:
                addresses = table.addresses[tile_indices]
            is_missing = addresses[..., VALUES_ADDRESS] < NO_PLANE
        tile_shapes = np.tile(table.backend.tiling.size, (len(windows), 1))
        return DeviceTiles(addresses, tile_shapes, offsets, [self._memory]), is_missing.any(axis=(1, 2))

    def _load_tiles(self, table: "_TileTable", tile_indices: IntArray) -> bool:
        """Load those of these tiles that fit and that no other thread is loading. Return whether there were any."""
        with self._lock:
            free_bytes = len(self._memory) - self._used_bytes - self._reserved_bytes
            is_unclaimed = table.addresses[tile_indices, VALUES_ADDRESS] == _NOT_LOADED
            claimed_indices = tile_indices[is_unclaimed][: max(free_bytes, 0) // table.max_tile_bytes]
            table.addresses[claimed_indices, VALUES_ADDRESS] = _LOADING
            self._reserved_bytes += len(claimed_indices) * table.max_tile_bytes
        if not len(claimed_indices):
            return False
        try:
            chunks = batched(claimed_indices.tolist(), max(1, _LOAD_BYTES // table.value_bytes))
            run_in_threads(lambda chunk: self._upload_tiles(table, np.array(chunk)), chunks)
        finally:
            with self._lock:
                has_failed = table.addresses[claimed_indices, VALUES_ADDRESS] == _LOADING
                table.addresses[claimed_indices[has_failed], VALUES_ADDRESS] = _NOT_LOADED
                self._reserved_bytes -= len(claimed_indices) * table.max_tile_bytes
        return True

    def _upload_tiles(self, table: "_TileTable", tile_indices: IntArray) -> None:
        windows = table.backend.tiling.get_windows(tile_indices)
        runs = table.backend.source.locate_tiles(windows, table.band_indices)
        with torch.inference_mode(), self._queue.use_stream():
            tiles = upload_windows(self._queue, runs, windows.get_extents(), self._allocate_bytes)
        with self._lock:  # Any kernel that is given these addresses is enqueued after their copies.
            table.addresses[tile_indices] = tiles.addresses[:, 0, 0]
        self._queue.record_event(len(tile_indices) * table.value_bytes)

    def _allocate_bytes(self, byte_count: int) -> torch.Tensor:
        with self._lock:
            start = self._used_bytes
            self._used_bytes += byte_count
        memory = self._memory[start : start + byte_count]
        assert len(memory) == byte_count, "The reservation covers every allocation."
        return memory


def _get_key(group: ChannelGroup) -> tuple[LayerBackend, bytes]:
    return group.backend, group.band_indices.tobytes()


class _TileTable:
    """The device addresses of the tiles of one channel group."""

    def __init__(self, group: ChannelGroup) -> None:
        self.backend = group.backend
        self.band_indices = group.band_indices
        self.tile_count = len(self.backend.tiling)
        extents = np.array([self.backend.tiling.size])
        channel_count = len(group.band_indices)
        self.value_bytes = count_value_bytes(extents, channel_count, self.backend.dtype.itemsize).item()
        self.max_tile_bytes = self.value_bytes + count_validity_bytes(extents, channel_count).item()
        self.addresses = np.full((self.tile_count + 1, ADDRESS_COUNT), NO_PLANE)  # The last row is for `NO_TILE`.
        self.addresses[: self.tile_count, VALUES_ADDRESS] = _NOT_LOADED
