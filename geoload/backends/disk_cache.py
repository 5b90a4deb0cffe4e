"""A cache on disk that wraps any backend. `local_copy` puts it in front of a service."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.pack_shards import PackShards
from geoload.backends.policy import get_backend_policy
from geoload.backends.shard_reader import ShardReader
from geoload.backends.tile_source import AccessHints, LocatedWindows, PrefetchedTiles
from geoload.cache.directory import Cache
from geoload.cache.pack_cache import PackCache
from geoload.kernels.tile_addresses import TileAddresses
from geoload.model.windows import Windows
from geoload.store.arrays import LayerArrays
from geoload.store.tile_batch import TileBatch
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import IntArray

_PACK_OVERHEAD_BYTES = 32 << 10  # Metadata, and the rounding of files to disk blocks.
_CHUNK_OVERHEAD_BYTES = 84  # The checksum, the padding and the index entry.


def add_disk_cache(
    backends: Mapping[str, LayerBackend], cache: Cache, version: str, max_bytes: int
) -> dict[str, LayerBackend]:
    """Return backends that keep the same fraction of each layer's tiles in `cache`, in at most `max_bytes` in all."""
    cached_fraction = max_bytes / sum(map(_estimate_cache_bytes, backends.values()))
    cached_backends = {}
    for name, backend in backends.items():
        source = DiskCachedSource(backend, cache, version, cached_fraction)
        cached_backends[name] = backend.with_cache(source, source.shards)
    return cached_backends


class DiskCachedSource:
    """A `TileSource` that keeps the first `cached_fraction` of the tiles in packs, and reads the rest from `origin`.

    It evicts nothing: an epoch reads every tile once, so replacing one tile with another would save no read.
    """

    access_hints = AccessHints()

    def __init__(self, origin: LayerBackend, cache: Cache, version: str, cached_fraction: float) -> None:
        self._origin = origin
        arrays = _create_pack_arrays(origin)
        tiles_per_pack = _count_tiles_per_pack(arrays)
        self._cached_tile_count = len(origin.tiling)
        if cached_fraction < 1:
            self._cached_tile_count = int(len(origin.tiling) * cached_fraction) // tiles_per_pack * tiles_per_pack
        pack_by_tile, slot_by_tile = np.divmod(np.arange(self._cached_tile_count), tiles_per_pack)
        tile_counts = np.bincount(pack_by_tile)
        packs = PackCache(
            cache,
            _CopiedPackSource(origin, version, tiles_per_pack, tile_counts),
            version=version,
            key=("copy", origin.layer.name),
            arrays=arrays,
            tile_counts=tile_counts,
            slot_by_tile=slot_by_tile,
            lock_kind="copy",
        )
        self.shards = PackShards(packs)
        self._shard_reader = ShardReader(self.shards, origin.tiling, arrays, pack_by_tile, slot_by_tile)

    def locate_tiles(self, windows: Windows, bands: IntArray, with_values: bool = True) -> LocatedWindows:
        """Yield the addresses of consecutive slices of `windows`. All uncached windows go to the origin in one call."""
        tile_indices, _ = self._origin.tiling.find_overlapping_tiles(windows)
        is_uncached = tile_indices.max(axis=(1, 2)) >= self._cached_tile_count
        if not self._cached_tile_count:
            is_uncached[:] = True  # The reader needs a shard even for windows that lie outside every tile.
        origin_runs: LocatedWindows = iter(())
        if is_uncached.any():
            origin_runs = self._origin.source.locate_tiles(windows[is_uncached], bands, with_values)
        pending_addresses: TileAddresses | None = None
        boundaries = [0, *(np.flatnonzero(np.diff(is_uncached)) + 1).tolist(), len(windows)]
        for start, stop in pairwise(boundaries):
            if not is_uncached[start]:
                for run, addresses in self._shard_reader.locate_tiles(windows[start:stop], bands, with_values):
                    yield slice(start + run.start, min(start + run.stop, stop)), addresses
                continue
            while start < stop:
                if pending_addresses is None or not len(pending_addresses.values):
                    _, pending_addresses = next(origin_runs)
                window_count = min(len(pending_addresses.values), stop - start)
                yield slice(start, start + window_count), pending_addresses[:window_count]
                pending_addresses = pending_addresses[window_count:]
                start += window_count
        next(origin_runs, None)  # Reads a service's response to its end, so that the connection can be reused.

    def prefetch_tiles(self, windows: Windows, bands: IntArray) -> PrefetchedTiles | None:
        """Locate all `windows` at once if their tiles are cached, mapped and verified already."""
        return self._shard_reader.prefetch_tiles(windows, bands)


@dataclass(frozen=True, eq=False)
class _CopiedPackSource:
    """A `PackSource` whose packs are runs of consecutive tiles of `origin`."""

    origin: LayerBackend
    version: str
    tiles_per_pack: int
    tile_counts: IntArray

    def get_pack_fingerprint(self, pack_index: int) -> object:
        return self.version, self.origin.layer.name, self.origin.tiling.size, self.tiles_per_pack, pack_index

    def list_read_groups(self, pack_index: int) -> list[IntArray]:
        tile_indices = pack_index * self.tiles_per_pack + np.arange(self.tile_counts[pack_index])
        return self.origin.group_tiles_by_read(tile_indices)

    @contextmanager
    def decode_tiles(self, tile_indices: IntArray) -> Iterator[TileBatch]:
        with self.origin.read_tile_batch(tile_indices) as tile_batch:
            yield replace(tile_batch, values=tile_batch.values.astype(self.origin.dtype, copy=False))


def _create_pack_arrays(backend: LayerBackend) -> LayerArrays:
    return LayerArrays.create("tiles", backend.dtype, len(backend.layer.bands), backend.tiling.size, "none")


def _count_tiles_per_pack(arrays: LayerArrays) -> int:
    max_tile_count = get_backend_policy().max_copied_pack_bytes // arrays.values.tile_bytes
    return max(1, min(max_tile_count, arrays.tiles_per_shard))


def _estimate_cache_bytes(backend: LayerBackend) -> int:
    """Return an upper bound for the disk space that a copy of the whole layer takes."""
    arrays = _create_pack_arrays(backend)
    tile_count = len(backend.tiling)
    tile_bytes = sum(spec.tile_bytes + _CHUNK_OVERHEAD_BYTES * spec.chunks_per_tile for spec in arrays)
    pack_count = ceil_div(tile_count, _count_tiles_per_pack(arrays))
    return tile_count * tile_bytes + pack_count * _PACK_OVERHEAD_BYTES
