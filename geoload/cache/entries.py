"""The entries of the cache, as eviction sees them. Only paths with the names that geoload generates are entries."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from geoload.cache.directory import (
    ENTRY_SUFFIX,
    HEADERS_DIRECTORY,
    MANIFESTS_DIRECTORY,
    OBJECTS_DIRECTORY,
    PACKS_DIRECTORY,
    RESULTS_DIRECTORY,
    Cache,
)
from geoload.cache.pack_files import delete_pack, list_pack_files
from geoload.utils.arithmetic import round_up
from geoload.utils.atomic_writes import TEMPORARY_SUFFIX

_HASH_LENGTH = 32
_HASH_PATTERN = f"[0-9a-f]{{{_HASH_LENGTH}}}"
_FILE_NAME_PATTERN = f"{_HASH_PATTERN}(-{_HASH_PATTERN}|{re.escape(TEMPORARY_SUFFIX)})?{re.escape(ENTRY_SUFFIX)}"
_NAME_PATTERN_BY_DIRECTORY = {
    PACKS_DIRECTORY: f"{_HASH_PATTERN}({re.escape(TEMPORARY_SUFFIX)})?",
    HEADERS_DIRECTORY: _FILE_NAME_PATTERN,
    RESULTS_DIRECTORY: _FILE_NAME_PATTERN,
    OBJECTS_DIRECTORY: _FILE_NAME_PATTERN,
    MANIFESTS_DIRECTORY: _FILE_NAME_PATTERN,
}
_DISK_BLOCK_BYTES = 4096
_STAT_BLOCK_BYTES = 512  # This is the unit of `st_blocks`.


@dataclass(frozen=True)
class CacheEntry:
    """A pack or a single file, which is evicted as a unit."""

    path: Path
    size_bytes: int
    modified_time: float

    @property
    def owner(self) -> str:
        return get_owner(self.path.name)

    @property
    def is_temporary(self) -> bool:
        return TEMPORARY_SUFFIX in self.path.name

    @property
    def is_pack(self) -> bool:
        return self.path.parent.name == PACKS_DIRECTORY

    @property
    def is_manifest(self) -> bool:
        return self.path.parent.name == MANIFESTS_DIRECTORY

    def delete_files(self) -> None:
        if self.is_pack:
            delete_pack(self.path)
        else:
            self.path.unlink(missing_ok=True)


def get_owner(entry_name: str) -> str:
    """Return the hash by which leases refer to an entry: a pack's name, or the version of a result's dataset."""
    return entry_name[:_HASH_LENGTH]


def get_allocated_bytes(stat: os.stat_result) -> int:
    """Return the disk space that a sparse file occupies."""
    return stat.st_blocks * _STAT_BLOCK_BYTES


def list_all_entries(cache: Cache) -> list[CacheEntry]:
    """Return the entries of every subdirectory."""
    return [entry for directory_name in _NAME_PATTERN_BY_DIRECTORY for entry in list_entries(cache, directory_name)]


def list_entries(cache: Cache, directory_name: str) -> list[CacheEntry]:
    """Return the entries of one subdirectory, sorted by name."""
    name_pattern = re.compile(_NAME_PATTERN_BY_DIRECTORY[directory_name])
    entries = []
    for path in sorted(cache.root.glob(f"{directory_name}/*")):
        if not name_pattern.fullmatch(path.name) or path.is_symlink():
            continue
        with suppress(OSError):  # Another process may rename or delete it meanwhile.
            entry = _read_entry(path, directory_name)
            if entry is not None:
                entries.append(entry)
    return entries


def _read_entry(path: Path, directory_name: str) -> CacheEntry | None:
    """Return the entry at `path`, or None for a directory that has a pack's name but none of its files."""
    file_paths = list_pack_files(path) if directory_name == PACKS_DIRECTORY else [path]
    if not file_paths and path.suffix != TEMPORARY_SUFFIX:
        return None
    stats = [file_path.stat() for file_path in file_paths]
    if directory_name == OBJECTS_DIRECTORY:
        size_bytes = sum(get_allocated_bytes(stat) for stat in stats)
    else:
        size_bytes = sum(round_up(stat.st_size, _DISK_BLOCK_BYTES) for stat in stats)
    return CacheEntry(path, size_bytes, max((stat.st_mtime for stat in stats), default=0))
