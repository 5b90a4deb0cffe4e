"""Immutable packs of tiles in the cache. Each is named by a hash of everything that determines its content."""

import os
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Protocol

from geoload.cache.directory import PACKS_DIRECTORY, WRITE_HINT, Cache, LockKind
from geoload.cache.eviction import evict_entries, read_cache_limit
from geoload.cache.leases import Lease
from geoload.cache.pack_files import PACK_FILE_KEYS, delete_pack
from geoload.errors import GeoloadWarning
from geoload.executors.byte_budget import decode_budget
from geoload.executors.threads import map_in_threads, raise_if_cancelled
from geoload.store import PACK_FORMAT_VERSION
from geoload.store.arrays import ArraySpec, LayerArrays
from geoload.store.shard import Shard, find_corruptions
from geoload.store.tile_batch import TileBatch, TileBatchWriter
from geoload.utils.atomic_writes import get_temporary_path, remove_on_exit
from geoload.utils.disk import check_free_space, get_free_bytes, translate_write_errors
from geoload.utils.formatting import format_size
from geoload.utils.hashing import hash_json
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.types import IntArray

_MAX_BUILD_RETRIES = 2
_EVICTION_STEP_DIVISOR = 32  # One eviction frees this part of the cache's capacity ahead of the writes.
_MAX_EVICTION_STEP_BYTES = 8 << 30

# It builds some of the packs in other processes, and yields the index of each one that it has completed.
type BulkBuilder = Callable[[PackCache, list[int]], Generator[int, None, None]]


class PackSource(Protocol):
    """The origin of the tiles that a `PackCache` holds."""

    def get_pack_fingerprint(self, pack_index: int, /) -> object:
        """Return a JSON value that is equal for two packs only if their tiles are equal."""

    def list_read_groups(self, pack_index: int, /) -> list[IntArray]:
        """Return the tile indices of a pack, in the groups that `decode_tiles` accepts."""

    def decode_tiles(self, tile_indices: IntArray, /) -> AbstractContextManager[TileBatch]:
        """Read tiles of one read group, without using the cache."""


class PackCache:
    """The packs of one layer. Any number of threads and processes may build and read them concurrently."""

    def __init__(
        self,
        cache: Cache,
        source: PackSource,
        *,
        version: str,
        key: object,
        arrays: LayerArrays,
        tile_counts: IntArray,
        slot_by_tile: IntArray,
        lock_kind: LockKind = "pack",
        thread_count: int | None = None,
        bulk_builder: BulkBuilder | None = None,
        min_bulk_tile_count: float = 0,
    ) -> None:
        """Lease the packs, which protects them from eviction while this object exists.

        Args:
            cache: The cache that holds the packs.
            source: The origin of the tiles. It must be ready to return fingerprints.
            version: The version of the dataset.
            key: A JSON value that distinguishes these packs from the other packs of that dataset.
            arrays: The layout of each pack's arrays.
            tile_counts: The number of tiles in each pack.
            slot_by_tile: The index of each tile within its pack.
            lock_kind: The kind of lock that is held while a pack is built.
            thread_count: The default number of threads that build packs.
            bulk_builder: It runs before the threads if `build_packs` is called without a thread count.
            min_bulk_tile_count: The number of tiles from which `bulk_builder` is worth starting.
        """
        self.cache = cache
        self.source = source
        self.arrays = arrays
        self.tile_counts = tile_counts
        self.slot_by_tile = slot_by_tile
        self.thread_count = thread_count
        self._lock_kind = lock_kind
        self._bulk_builder = bulk_builder
        self._min_bulk_tile_count = min_bulk_tile_count
        self._path_by_pack: dict[int, Path] = {}
        self._pending_bytes = 0  # These bytes are not written yet, and are known to fit on the disk.
        self._available_bytes = 0  # These bytes may be written before the next eviction.
        read_cache_limit()  # A malformed limit is reported now, and not at the first cache miss.
        layout_hash = hash_json(PACK_FORMAT_VERSION, key, arrays.values.tile_shape, tile_counts.tolist())
        self._lease = Lease(cache, f"{version}-{layout_hash}")
        self._lease.ensure_manifest(self._list_pack_names)

    def has_pack(self, pack_index: int) -> bool:
        """Return whether the pack's directory exists."""
        return os.access(self._get_path(pack_index), os.F_OK)

    def open_shard(self, spec: ArraySpec, pack_index: int) -> Shard:
        """Open one array of a pack. Raise `CorruptShardError` if it is missing or truncated."""
        path = self._get_path(pack_index) / spec.get_shard_key(0)
        return Shard(spec, path, int(self.tile_counts[pack_index]), pack_index)

    def is_complete(self, pack_index: int, verify_checksums: bool = False) -> bool:
        """Return whether no shard of the pack is missing or truncated, or fails `verify_checksums`."""
        return not find_corruptions(self.arrays, lambda spec: self.open_shard(spec, pack_index), verify_checksums)

    def build_packs(
        self, pack_indices: list[int], thread_count: int | None = None, progress: ProgressCallback = no_progress
    ) -> None:
        """Build those of the packs that are missing or corrupt."""
        if not pack_indices:
            return
        total_tile_count = int(self.tile_counts.sum())
        requested_tile_count = int(self.tile_counts[pack_indices].sum())
        completed_tile_count = total_tile_count - requested_tile_count
        progress("tiles", completed_tile_count, total_tile_count)
        self.check_space()
        with translate_write_errors(self.cache.root, WRITE_HINT):
            if self._bulk_builder and not thread_count and requested_tile_count >= self._min_bulk_tile_count:
                built_tile_counts = self._build_in_bulk(self._bulk_builder, pack_indices)
            else:
                built_tile_counts = map_in_threads(self._build_pack, pack_indices, thread_count or self.thread_count)
            for tile_count in built_tile_counts:
                completed_tile_count += tile_count
                progress("tiles", completed_tile_count, total_tile_count)

    def run_build_task(self, thread_count: int, pack_indices: list[int]) -> list[int]:
        """Build packs and return their indices, for an executor whose results arrive in any order."""
        self.build_packs(pack_indices, thread_count)
        return pack_indices

    def check_space(self) -> None:
        """Raise `StorageError` unless all missing packs fit on the disk once every unused entry is evicted."""
        if self._pending_bytes:
            return
        missing_bytes = self._count_missing_bytes()
        with translate_write_errors(self.cache.root, WRITE_HINT):
            if missing_bytes > get_free_bytes(self.cache.ensure_directory(PACKS_DIRECTORY)):
                evictable_bytes = evict_entries(self.cache, 0, dry_run=True).freed
                check_free_space(self.cache.root, missing_bytes, WRITE_HINT, evictable_bytes)
        self._pending_bytes = missing_bytes

    def _count_missing_bytes(self) -> int:
        tile_counts: list[int] = self.tile_counts.tolist()
        missing_tile_count = sum(count for pack_index, count in enumerate(tile_counts) if not self.has_pack(pack_index))
        return missing_tile_count * self.arrays.values.tile_bytes

    def _build_in_bulk(self, bulk_builder: BulkBuilder, pack_indices: list[int]) -> Iterator[int]:
        """Yield the tile count of each completed pack. Threads build the remainder, and so raise its errors here."""
        remaining_indices = dict.fromkeys(pack_indices)
        self._evict_for(1)  # The other processes cannot emit the warning about the cache limit.
        with closing(bulk_builder(self, list(remaining_indices))) as built_indices:
            for pack_index in built_indices:
                raise_if_cancelled()
                del remaining_indices[pack_index]
                yield int(self.tile_counts[pack_index])
        self._pending_bytes = 0  # `check_space` counts them again.
        if remaining_indices:
            self.check_space()
        yield from map_in_threads(self._build_pack, list(remaining_indices), self.thread_count)

    def _build_pack(self, pack_index: int) -> int:
        """Build a pack and return its tile count. Retry if the cache directory is deleted meanwhile."""
        for _ in range(_MAX_BUILD_RETRIES):
            with suppress(FileNotFoundError):
                return self._build_pack_once(pack_index)
        return self._build_pack_once(pack_index)

    def _build_pack_once(self, pack_index: int) -> int:
        raise_if_cancelled()
        self._lease.ensure_manifest(self._list_pack_names, verify_checksum=False)
        path = self._get_path(pack_index)
        tile_count = int(self.tile_counts[pack_index])
        with self.cache.hold_lock(self._lock_kind, path.name):
            if self.is_complete(pack_index, verify_checksums=True):  # Another thread or process has built it.
                return tile_count
            self._evict_for(tile_count * self.arrays.values.tile_bytes)
            self.cache.ensure_directory(PACKS_DIRECTORY)
            with remove_on_exit(get_temporary_path(path), delete_pack) as temporary_path:
                delete_pack(temporary_path)  # A killed process may have left it.
                self._write_pack(pack_index, temporary_path, tile_count)
                if self.has_pack(pack_index):  # Replace one file at a time, so that readers always find each file.
                    self._create_directories(path)
                    for key in PACK_FILE_KEYS:
                        (temporary_path / key).replace(path / key)
                else:
                    temporary_path.rename(path)
        return tile_count

    def _evict_for(self, byte_count: int) -> None:
        """Free space for `byte_count` and one step more, so that a small read of a large dataset evicts little."""
        pending_bytes = max(self._pending_bytes - byte_count, 0)
        self._pending_bytes = pending_bytes
        if self._available_bytes < byte_count:
            self._lease.ensure_manifest(self._list_pack_names)
            limit = read_cache_limit()
            capacity = get_free_bytes(self.cache.root) if limit is None else limit
            step_bytes = min(capacity // _EVICTION_STEP_DIVISOR, _MAX_EVICTION_STEP_BYTES)
            # Each eviction scans the entire cache, so the step grows with the bytes that have been written.
            written_bytes = int(self.tile_counts.sum()) * self.arrays.values.tile_bytes - pending_bytes
            step_bytes = max(step_bytes, written_bytes // _EVICTION_STEP_DIVISOR)
            available_bytes = byte_count + min(pending_bytes, step_bytes)
            self._available_bytes = available_bytes
            max_validity_bytes = available_bytes // 8
            usage = evict_entries(self.cache, limit, available_bytes + max_validity_bytes)
            # The missing bytes are counted again, because other processes build packs too.
            if limit is not None and usage.in_use + self._count_missing_bytes() > limit:
                warnings.warn(
                    f"Running jobs need more than GEOLOAD_CACHE_LIMIT, which is {format_size(limit)}. Their tiles are "
                    "retained until they exit; `geoload gc` then frees the excess.",
                    GeoloadWarning,
                    stacklevel=1,
                )
        self._available_bytes -= byte_count

    def _write_pack(self, pack_index: int, directory: Path, tile_count: int) -> None:
        self._create_directories(directory)
        with TileBatchWriter(self.arrays, directory, 0, tile_count) as writer:
            for tile_indices in self.source.list_read_groups(pack_index):
                with self.source.decode_tiles(tile_indices) as batch:
                    writer.write_batch(self.slot_by_tile[tile_indices], batch)
            # A pack that a power failure corrupts fails its checksum and is rebuilt.
            writer.commit_shards(durable=False)
        with decode_budget.reserve_bytes(0):  # A fork waits for this, so the child does not inherit zarr's locks.
            for spec in self.arrays:
                (directory / spec.name / "zarr.json").write_bytes(spec.encode_metadata(tile_count, tile_count))
        self.cache.share_paths(*(directory / key for key in PACK_FILE_KEYS))

    def _create_directories(self, pack_directory: Path) -> None:
        for directory in (pack_directory, *(pack_directory / spec.name for spec in self.arrays)):
            if not directory.exists():
                directory.mkdir()
                self.cache.share_paths(directory)

    def _list_pack_names(self) -> list[str]:
        return [self._get_path(pack_index).name for pack_index in range(len(self.tile_counts))]

    def _get_path(self, pack_index: int) -> Path:
        if pack_index not in self._path_by_pack:
            name = hash_json(PACK_FORMAT_VERSION, self.source.get_pack_fingerprint(pack_index))
            self._path_by_pack[pack_index] = self.cache.root / PACKS_DIRECTORY / name
        return self._path_by_pack[pack_index]
