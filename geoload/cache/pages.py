"""The bounded local copy of a remote store's shards."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from geoload.cache.directory import ENTRY_SUFFIX, OBJECTS_DIRECTORY, Cache
from geoload.cache.entries import get_allocated_bytes
from geoload.cache.eviction import evict_entries, read_cache_limit
from geoload.cache.leases import Lease
from geoload.cache.paged_shard import PagedShard
from geoload.store.arrays import ArraySpec
from geoload.store.remote_shard import RemoteShardFile
from geoload.store.shard import Shard
from geoload.utils.disk import get_free_bytes
from geoload.utils.hashing import hash_json

_EVICTION_STEP_DIVISOR = 32  # One eviction frees this part of the limit ahead of the writes.
_MAX_EVICTION_STEP_BYTES = 1 << 30
_RESERVED_STEP_COUNT = 4  # Other processes write their own steps meanwhile.


class _ShardCopy(NamedTuple):
    modified_time_ns: int
    allocated_bytes: int
    path: Path


class PageCache:
    """The sparse copies of one store's shards, which all processes of a machine share.

    It implements `RemoteShardCache`. The least recently used copies are evicted to stay within `max_bytes`.
    """

    def __init__(
        self, cache: Cache, store_url: str, build_hash: str, max_bytes: int, total_bytes: int | None = None
    ) -> None:
        """Lease the copies. `store_url` is redacted, and `total_bytes` is an upper bound on the store's size."""
        self.cache = cache
        self.max_bytes = max_bytes
        self._store_hash = hash_json(store_url, build_hash)
        self._available_bytes = 0  # These bytes may be written before the next eviction.
        self.fits_entire_store = total_bytes is not None and self._can_hold(total_bytes)
        self._lease = Lease(cache, f"{self._store_hash}-{hash_json(OBJECTS_DIRECTORY)}")
        self._lease.ensure_manifest(list)  # The manifest lists no packs. Its name leases the copies.

    def open_shard(
        self, spec: ArraySpec, file: RemoteShardFile, tile_count: int, shard_index: int, tag: bytes
    ) -> Shard:
        """Return a shard that fetches from `file` the pages that its local copy lacks."""
        return PagedShard(spec, file, tile_count, shard_index, tag, self)

    def get_path(self, key: str) -> Path:
        """Return the path of a shard's local copy."""
        return self.cache.get_path(OBJECTS_DIRECTORY, f"{self._store_hash}-{hash_json(key)}")

    def discard(self, key: str) -> None:
        """Delete the local copy of a shard, if there is one."""
        self.get_path(key).unlink(missing_ok=True)

    def evict_for(self, byte_count: int) -> None:
        """Account for `byte_count` bytes that are about to be written, and evict if they do not fit."""
        self._available_bytes -= byte_count
        if self._available_bytes >= 0:
            return
        copies = self._list_copies()
        used_bytes = sum(copy.allocated_bytes for copy in copies)
        cache_limit = read_cache_limit()
        limit = self.max_bytes if cache_limit is None else min(self.max_bytes, cache_limit)
        step_bytes = min(limit // _EVICTION_STEP_DIVISOR, _MAX_EVICTION_STEP_BYTES)
        self._available_bytes = step_bytes
        self._lease.ensure_manifest(list)
        evict_entries(self.cache, cache_limit, step_bytes + byte_count)
        disk_capacity = used_bytes + get_free_bytes(self.cache.root)
        limit = min(limit, disk_capacity * 9 // 10)
        for copy in sorted(copies):
            if used_bytes + byte_count + _RESERVED_STEP_COUNT * step_bytes <= limit:
                break
            copy.path.unlink(missing_ok=True)  # A process that has the file open can still read it.
            used_bytes -= copy.allocated_bytes

    def _can_hold(self, total_bytes: int) -> bool:
        """Return whether `total_bytes` fit with a margin, so that no copy will be evicted."""
        try:
            cache_limit = read_cache_limit() or self.max_bytes
            free_bytes = get_free_bytes(self.cache.ensure_directory(OBJECTS_DIRECTORY))
        except OSError:
            return False
        return total_bytes < min(self.max_bytes, cache_limit, free_bytes) * 3 // 4

    def _list_copies(self) -> list[_ShardCopy]:
        copies = []
        for path in self.cache.ensure_directory(OBJECTS_DIRECTORY).glob(f"{self._store_hash}-*{ENTRY_SUFFIX}"):
            with suppress(FileNotFoundError):
                stat = path.stat()
                copies.append(_ShardCopy(stat.st_mtime_ns, get_allocated_bytes(stat), path))
        return copies
