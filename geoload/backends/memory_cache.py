"""A cache in memory that wraps any backend. Predictions and previews read source files through it."""

import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from cachetools import LRUCache

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.tile_source import AccessHints, LocatedWindows
from geoload.executors.threads import map_in_threads
from geoload.kernels.assemble import NO_PLANE
from geoload.kernels.tile_addresses import TileAddresses
from geoload.kernels.validity import pack_validity_bits
from geoload.model.windows import Windows
from geoload.store.tile_batch import TileBatch
from geoload.utils.types import Array, IntArray

_NO_GROUP = -1


def add_memory_cache(backend: LayerBackend, max_bytes: int) -> LayerBackend:
    """Return a backend that reads `backend` through a memory cache of `max_bytes`."""
    return backend.with_cache(MemoryCachedSource(backend, max_bytes))


class _ReadGroups(Protocol):
    """A partition of a layer's tiles into the groups that are read together."""

    def get_read_group_indices(self, tile_indices: IntArray, /) -> IntArray:
        """Return the index of each tile's read group."""

    def get_read_group(self, group_index: int, /) -> IntArray:
        """Return the tile indices of a read group, in ascending order."""

    def decode_tiles(self, tile_indices: IntArray, /) -> AbstractContextManager[TileBatch]:
        """Return a context that holds the tiles of one read group."""


class _CachedGroup(NamedTuple):
    """The tiles of one read group in memory."""

    tile_indices: IntArray
    values: Array  # (tile, band, y, x)
    validity_bits: Array  # (tile, band, y, x_byte), or empty if every pixel is valid


class MemoryCachedSource:
    """A `TileSource` that keeps the most recently used read groups of `origin` in at most `max_bytes`.

    Source files are decoded without using the disk cache, so a single pass over an archive needs no disk space.
    """

    access_hints = AccessHints()

    def __init__(self, origin: LayerBackend, max_bytes: int) -> None:
        self._origin = origin
        self._max_bytes = max_bytes
        self._read_groups: _ReadGroups = origin.files.pack_source if origin.files else _ConsecutiveReadGroups(origin)
        self._lock = threading.Lock()
        self._cached_groups = LRUCache[int, _CachedGroup](max_bytes, partial(_get_charged_bytes, max_bytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryCachedSource, (self._origin, self._max_bytes)

    def locate_tiles(self, windows: Windows, bands: IntArray, with_values: bool = True) -> LocatedWindows:
        """Load the read groups under `windows`, and yield the addresses of all windows as one item."""
        tile_indices, offsets = self._origin.tiling.find_overlapping_tiles(windows)
        group_indices = np.where(tile_indices < 0, _NO_GROUP, self._read_groups.get_read_group_indices(tile_indices))
        groups = self._load_groups(np.unique(group_indices[group_indices != _NO_GROUP]).tolist())
        value_addresses = np.full((*tile_indices.shape, len(bands)), NO_PLANE)
        validity_addresses = np.full_like(value_addresses, NO_PLANE)
        for group_index, group in groups.items():
            masked_slots = np.arange(len(group.validity_bits))
            group_addresses = TileAddresses.from_array(group.values, masked_slots, group.validity_bits, bands)
            is_in_group = group_indices == group_index
            slots = np.searchsorted(group.tile_indices, tile_indices[is_in_group])
            value_addresses[is_in_group] = group_addresses.values[slots, 0, 0]
            validity_addresses[is_in_group] = group_addresses.validity[slots, 0, 0]
        addresses = TileAddresses(
            dtype=self._origin.dtype,
            tile_shape=self._origin.tiling.size,
            values=value_addresses,
            validity=validity_addresses,
            offsets=offsets,
            owners=groups,
        )
        yield slice(0, len(windows)), addresses

    def prefetch_tiles(self, windows: Windows, bands: IntArray) -> None:
        """Return None, since holding the tiles of many batches would exceed `max_bytes`."""

    def _load_groups(self, group_indices: list[int]) -> dict[int, _CachedGroup]:
        """Return these read groups by index. Those that are not cached are read concurrently."""
        with self._lock:
            groups = {index: self._cached_groups[index] for index in group_indices if index in self._cached_groups}
            missing_indices = [index for index in group_indices if index not in groups]
            new_groups = map_in_threads(
                self._read_group, missing_indices, self._origin.source.access_hints.thread_count
            )
            for index, group in zip(missing_indices, new_groups, strict=True):
                groups[index] = group
                self._cached_groups[index] = group
        return groups

    def _read_group(self, group_index: int) -> _CachedGroup:
        tile_indices = self._read_groups.get_read_group(group_index)
        with self._read_groups.decode_tiles(tile_indices) as tile_batch:
            values = tile_batch.values.astype(self._origin.dtype, copy=False)
            if tile_batch.valid_mask is None:
                return _CachedGroup(tile_indices, values, np.empty((0, 0, 0, 0), np.uint8))
            return _CachedGroup(tile_indices, values, pack_validity_bits(tile_batch.valid_mask))


@dataclass(frozen=True)
class _ConsecutiveReadGroups:
    """The read groups of a backend without source files: runs of consecutive tiles."""

    backend: LayerBackend

    def get_read_group_indices(self, tile_indices: IntArray) -> IntArray:
        return tile_indices // self.backend.tiles_per_read_group

    def get_read_group(self, group_index: int) -> IntArray:
        start = group_index * self.backend.tiles_per_read_group
        return np.arange(start, min(start + self.backend.tiles_per_read_group, len(self.backend.tiling)))

    def decode_tiles(self, tile_indices: IntArray) -> AbstractContextManager[TileBatch]:
        return self.backend.read_tile_batch(tile_indices)


def _get_charged_bytes(max_bytes: int, group: _CachedGroup) -> int:
    """Return the size of `group`, capped at `max_bytes` because the LRU cache rejects a larger item."""
    return min(group.values.nbytes + group.validity_bits.nbytes, max_bytes)
