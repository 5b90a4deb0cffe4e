"""Least-recently-used eviction, which holds the cache to its limit without deleting what running jobs use."""

import os
from dataclasses import dataclass

from geoload.cache.directory import MANIFESTS_DIRECTORY, Cache
from geoload.cache.entries import CacheEntry, get_owner, list_all_entries, list_entries
from geoload.cache.leases import select_leased_manifests
from geoload.cache.policy import get_cache_policy
from geoload.utils.disk import get_free_bytes
from geoload.utils.validation import parse_byte_count

_MAX_DELETIONS_PER_LOCK = 32  # No dataset can be opened while the eviction lock is held.


@dataclass(frozen=True, kw_only=True)
class CacheUsage:
    """The state of the cache after an eviction, in bytes. The field names are the keys of `geoload gc --json`."""

    limit: int
    kept: int
    in_use: int  # Running jobs have leased these bytes.
    freed: int
    undeletable: int


def read_cache_limit() -> int | None:
    """Return `GEOLOAD_CACHE_LIMIT` in bytes, or None if it is unset."""
    text = os.environ.get("GEOLOAD_CACHE_LIMIT")
    return parse_byte_count("GEOLOAD_CACHE_LIMIT", text) if text else None


def evict_entries(cache: Cache, limit: int | None = None, required_bytes: int = 0, dry_run: bool = False) -> CacheUsage:
    """Delete abandoned temporary files, and then the least recently used entries until `required_bytes` more fit.

    The default `limit` is half of the cache's size plus the free space on its disk.
    """
    entries = list_all_entries(cache)
    total_bytes = sum(entry.size_bytes for entry in entries)
    capacity = total_bytes + get_free_bytes(cache.root)
    if limit is None:
        limit = capacity // 2
    excess_bytes = total_bytes + required_bytes - min(limit, capacity)
    manifests = _ManifestReader(cache)
    with cache.hold_lock("eviction"):
        leased_owners = manifests.read_leased_owners()
        last_use_by_owner = manifests.read_last_use_times()
    candidates = _list_candidates(entries, leased_owners, last_use_by_owner)
    freed_bytes = 0
    undeletable_bytes = 0

    def needs_deletion() -> bool:
        return bool(candidates) and (candidates[-1].is_temporary or freed_bytes < excess_bytes)

    while needs_deletion():
        with cache.hold_lock("eviction"):
            current_leased_owners = manifests.read_leased_owners()  # A job may have started since the last look.
            if manifests.has_corrupt_lease:
                break
            for _ in range(_MAX_DELETIONS_PER_LOCK):
                if not needs_deletion():
                    break
                entry = candidates.pop()
                if entry.owner in current_leased_owners:
                    continue
                try:
                    if not dry_run:
                        entry.delete_files()
                    freed_bytes += entry.size_bytes
                except OSError:
                    undeletable_bytes += entry.size_bytes
    return CacheUsage(
        limit=limit,
        kept=total_bytes - freed_bytes,
        in_use=sum(entry.size_bytes for entry in entries if entry.owner in leased_owners),
        freed=freed_bytes,
        undeletable=undeletable_bytes,
    )


def _list_candidates(
    entries: list[CacheEntry], leased_owners: set[str], last_use_by_owner: dict[str, float]
) -> list[CacheEntry]:
    """Return the entries that may be evicted, as a stack whose last item is evicted first."""
    policy = get_cache_policy()
    now = policy.clock()

    def may_be_being_written(entry: CacheEntry) -> bool:
        # A pack that is being written needs no such grace period, because its builder holds a lease.
        return entry.is_temporary and not entry.is_pack and now - entry.modified_time < policy.temp_file_ttl_seconds

    def get_retention_priority(entry: CacheEntry) -> tuple[bool, float, bool]:
        last_use_time = max(entry.modified_time, last_use_by_owner.get(entry.owner, 0))
        # A manifest is evicted only after its packs, whose last use it records.
        return not entry.is_temporary, last_use_time, entry.is_manifest

    candidates = [entry for entry in entries if entry.owner not in leased_owners and not may_be_being_written(entry)]
    return sorted(candidates, key=get_retention_priority, reverse=True)


class _ManifestReader:
    """The manifests of the cache during one eviction. An owner is the name of a pack or the version of a dataset."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.has_corrupt_lease = False  # If a leased manifest is corrupt, any pack may be in use.
        self._owners_by_manifest: dict[str, list[str]] = {}
        self._leased_names: list[str] = []
        self._leased_owners: set[str] = set()

    def read_leased_owners(self) -> set[str]:
        """Return the owners that running jobs use. The caller must hold the eviction lock."""
        names = [entry.path.stem for entry in list_entries(self._cache, MANIFESTS_DIRECTORY)]
        leased_names = select_leased_manifests(self._cache, names)
        if leased_names != self._leased_names:
            self._leased_names = leased_names
            self._leased_owners = {owner for name in leased_names for owner in self._read_owners(name)}
            for name in leased_names:
                self._cache.mark_used(MANIFESTS_DIRECTORY, name)
            self.has_corrupt_lease = any(
                self._cache.load_json(MANIFESTS_DIRECTORY, name) is None for name in leased_names
            )
        return self._leased_owners

    def read_last_use_times(self) -> dict[str, float]:
        """Return, for each owner, the latest modification time among the manifests that list it."""
        manifests = sorted(list_entries(self._cache, MANIFESTS_DIRECTORY), key=lambda entry: entry.modified_time)
        return {owner: entry.modified_time for entry in manifests for owner in self._read_owners(entry.path.stem)}

    def _read_owners(self, manifest_name: str) -> list[str]:
        if manifest_name not in self._owners_by_manifest:
            pack_names = self._cache.load_json(MANIFESTS_DIRECTORY, manifest_name) or []
            self._owners_by_manifest[manifest_name] = [get_owner(manifest_name), *pack_names]
        return self._owners_by_manifest[manifest_name]
