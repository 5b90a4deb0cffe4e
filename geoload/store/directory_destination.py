"""Writing a store to a directory.

The store is staged in `<path>.partial/<build hash>`. To publish it, the existing store is renamed to
`<path>.partial/replaced`, and the staged one is renamed to `<path>`.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import override

from geoload.errors import StorageError
from geoload.store import ROOT_KEY
from geoload.store.array_names import list_reserved_names
from geoload.store.backend import DirectoryBackend
from geoload.store.destination import (
    STAGING_MARKER_NAME,
    STORE_FILENAME_PATTERN,
    Destination,
    LayerShards,
    StagedStore,
    create_concurrent_writer_error,
    create_foreign_files_error,
    get_staging_directory,
    select_shards,
)
from geoload.store.index import StoreRoot
from geoload.store.shard import find_corruptions
from geoload.utils.atomic_writes import TEMPORARY_SUFFIX
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.staging import StagingDirectory

_REPLACED_STORE_NAME = "replaced"
_STAGED_STORE_NAME_PATTERN = re.compile(f"[0-9a-f]{{32}}|{_REPLACED_STORE_NAME}")


class DirectoryDestination(Destination):
    """A path on a local or mounted filesystem."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._staging = StagingDirectory(get_staging_directory(path), STAGING_MARKER_NAME)

    @property
    @override
    def backend(self) -> DirectoryBackend:
        return DirectoryBackend(self._path)

    @override
    def read_existing_root(self) -> StoreRoot | None:
        if not self._path.exists() or (self._path.is_dir() and not any(self._path.iterdir())):
            return None
        root = self._read_replaceable_root()
        array_names = list_reserved_names(root.description.layers)
        foreign_paths = [
            path.relative_to(self._path) for path in self._path.rglob("*") if not _is_store_path(path, array_names)
        ]
        if foreign_paths:
            raise create_foreign_files_error(self._path, foreign_paths)
        return root

    @override
    def list_reusable_shards(self, shards: LayerShards, progress: ProgressCallback) -> list[int]:
        """Verify every checksum of the existing store."""
        return _list_intact_shards(self.backend, shards, progress, verify_checksums=True)

    @override
    @contextmanager
    def stage_store(self, build_hash: str) -> Iterator[StagedStore]:
        with self._lock_staging_directory():
            replaced_path = self._staging.path / _REPLACED_STORE_NAME
            if replaced_path.exists() and not self._path.exists():  # A run was killed between its two renames.
                replaced_path.rename(self._path)
            staged_path = self._staging.path / build_hash
            self._remove_staged_stores(retained_path=staged_path)
            staged_path.mkdir(exist_ok=True)
            _remove_incomplete_files(staged_path)
            yield _StagedDirectory(self, staged_path)

    @override
    def remove_staging_files(self) -> None:
        if self._staging.has_marker():
            with self._lock_staging_directory():
                self._remove_staging_directory()

    def replace_store(self, staged_path: Path) -> None:
        """Rename a complete staged store to the destination. The staging directory must be locked."""
        if self.read_existing_root():
            self._path.rename(self._staging.path / _REPLACED_STORE_NAME)
        staged_path.rename(self._path)
        self._remove_staging_directory()

    def _lock_staging_directory(self) -> AbstractContextManager[None]:
        """Create the staging directory and hold its lock. Raise `StorageError` if it is foreign or already locked."""
        if self._staging.is_foreign():
            raise StorageError(
                f"{self._staging.path}: is needed as the staging directory, but is not empty and has no "
                f"{STAGING_MARKER_NAME!r} marker file. Move it, or choose a new path.",
                path=self._staging.path,
            )
        return self._staging.hold_lock(create_concurrent_writer_error(self._path))

    def _remove_staged_stores(self, retained_path: Path | None = None) -> None:
        for path in self._staging.path.iterdir():
            if path != retained_path and _STAGED_STORE_NAME_PATTERN.fullmatch(path.name):
                shutil.rmtree(path)

    def _remove_staging_directory(self) -> None:
        self._remove_staged_stores()
        self._staging.remove_marker_and_directory()


class _StagedDirectory(StagedStore):
    """A store inside the locked staging directory of a `DirectoryDestination`."""

    def __init__(self, destination: DirectoryDestination, path: Path) -> None:
        self._destination = destination
        self._path = path

    @property
    @override
    def backend(self) -> DirectoryBackend:
        return DirectoryBackend(self._path)

    @override
    def list_complete_shards(self, shards: LayerShards) -> list[int]:
        """Read only tags and indexes, since each shard was synced to the disk before it was renamed."""
        return _list_intact_shards(self.backend, shards, no_progress, verify_checksums=False)

    @override
    def reuse_shard(self, key: str) -> None:
        link_path = self._path / key
        with suppress(OSError):  # The link exists already, or the filesystem has no hard links.
            link_path.parent.mkdir(exist_ok=True)
            link_path.hardlink_to(self._destination.backend.path / key)

    @override
    def publish_store(self, root_content: bytes) -> None:
        _remove_incomplete_files(self._path)  # Workers that a cluster has lost leave such files.
        self.backend.write_file(ROOT_KEY, root_content)
        self._destination.replace_store(self._path)


def _is_store_path(path: Path, array_names: list[str]) -> bool:
    if path.is_dir():
        return path.name in array_names
    return bool(STORE_FILENAME_PATTERN.fullmatch(path.name))


def _list_intact_shards(
    backend: DirectoryBackend, shards: LayerShards, progress: ProgressCallback, verify_checksums: bool
) -> list[int]:
    def is_intact(shard_index: int) -> bool:
        return not find_corruptions(
            shards.arrays, lambda spec: shards.open_shard(backend, spec, shard_index), verify_checksums
        )

    return select_shards(is_intact, len(shards), progress)


def _remove_incomplete_files(staged_path: Path) -> None:
    """Remove temporary files, and the root, which would mark the staged store as complete."""
    for path in (staged_path / ROOT_KEY, *staged_path.rglob(f"*{TEMPORARY_SUFFIX}")):
        path.unlink(missing_ok=True)
