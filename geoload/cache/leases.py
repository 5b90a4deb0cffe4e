"""Leases, which tell eviction what running jobs use.

A manifest in `datasets/` lists the packs of one layer. A process that has the layer open holds a shared lock on one
byte of `locks/leases`, within a range that belongs to the manifest. The operating system releases the lock when the
process exits for any reason, and one file descriptor serves any number of datasets.
"""

import fcntl
import itertools
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from geoload.cache.directory import MANIFESTS_DIRECTORY, Cache
from geoload.utils.hashing import hash_text

_RANGE_BYTES = 1 << 20  # Each lease of a process locks a different byte of its manifest's range.
_RANGE_COUNT = 1 << 40
_lease_counter = itertools.count()


class _LeaseFile:
    """A process's only descriptor of `locks/leases`. Closing any descriptor of a file releases all locks on it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.manifest_by_offset: dict[int, str] = {}  # These are the bytes that this process has locked.
        weakref.finalize(self, os.close, descriptor)

    def acquire_lock(self, manifest_name: str) -> int:
        """Lock a byte in the manifest's range, and return its offset."""
        offset = _get_range_start(manifest_name) + next(_lease_counter) % _RANGE_BYTES
        fcntl.lockf(self.descriptor, fcntl.LOCK_SH, 1, offset)
        self.manifest_by_offset[offset] = manifest_name
        return offset

    def release_lock(self, offset: int) -> None:
        del self.manifest_by_offset[offset]
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, offset)

    def is_locked_by_other_process(self, manifest_name: str) -> bool:
        """Probe the manifest's range. This releases any lock that this process holds in it."""
        range_start = _get_range_start(manifest_name)
        try:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, _RANGE_BYTES, range_start)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, _RANGE_BYTES, range_start)
        return False


_lease_file_by_inode = weakref.WeakValueDictionary[tuple[int, int], _LeaseFile]()


class Lease:
    """Protection from eviction for the packs of one manifest, in every process that holds a copy of this object."""

    def __init__(self, cache: Cache, manifest_name: str) -> None:
        self._cache = cache
        self._manifest_name = manifest_name
        self._file: _LeaseFile | None = None
        self._acquire_lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lease, (self._cache, self._manifest_name)

    def ensure_manifest(self, list_pack_names: Callable[[], list[str]], verify_checksum: bool = True) -> None:
        """Write the manifest if it is missing or fails `verify_checksum`, and lock again if the cache was deleted."""
        cache = self._cache
        if self._file is None or os.fstat(self._file.descriptor).st_nlink == 0:
            self._acquire_lock()
        elif not verify_checksum and cache.get_path(MANIFESTS_DIRECTORY, self._manifest_name).exists():
            return
        if self._file is not None and cache.load_json(MANIFESTS_DIRECTORY, self._manifest_name) is None:
            pack_names = list_pack_names()
            with suppress(OSError), cache.hold_lock("eviction"):
                cache.save_json(MANIFESTS_DIRECTORY, self._manifest_name, pack_names)

    def _acquire_lock(self) -> None:
        with suppress(OSError), self._cache.hold_lock("eviction"):  # A read-only cache can still be read.
            file = _open_lease_file(self._cache)
            offset = file.acquire_lock(self._manifest_name)
            weakref.finalize(self, _release_lease, self._cache, self._manifest_name, file, offset)
            self._file = file
            self._cache.mark_used(MANIFESTS_DIRECTORY, self._manifest_name)


def select_leased_manifests(cache: Cache, manifest_names: list[str]) -> list[str]:
    """Return those of the manifests that any process has leased. The caller must hold the eviction lock."""
    file = _open_lease_file(cache)
    local_names = set(file.manifest_by_offset.copy().values())  # A process cannot probe its own locks.
    return [name for name in manifest_names if name in local_names or file.is_locked_by_other_process(name)]


def _open_lease_file(cache: Cache) -> _LeaseFile:
    """Return this process's lease file for `cache`. The caller must hold the eviction lock."""
    path = cache.ensure_lock_file("leases")
    stat = path.stat()
    inode = stat.st_dev, stat.st_ino
    file = _lease_file_by_inode.get(inode)
    if file is None:
        file = _lease_file_by_inode.setdefault(inode, _LeaseFile(os.open(path, os.O_RDWR)))
    return file


def _get_range_start(manifest_name: str) -> int:
    return hash_text(manifest_name) % _RANGE_COUNT * _RANGE_BYTES


def _release_lease(cache: Cache, manifest_name: str, file: _LeaseFile, offset: int) -> None:
    cache.mark_used(MANIFESTS_DIRECTORY, manifest_name)
    file.release_lock(offset)


def _reacquire_locks_after_fork() -> None:
    """Lock the parent's bytes again, because a child process does not inherit record locks."""
    for file in list(_lease_file_by_inode.values()):
        for offset in list(file.manifest_by_offset):
            fcntl.lockf(file.descriptor, fcntl.LOCK_SH, 1, offset)


os.register_at_fork(after_in_child=_reacquire_locks_after_fork)
