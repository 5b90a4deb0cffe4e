"""The interface through which `geoload tile -o` stages a new store and replaces an existing one with it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from geoload.errors import SourceError, StorageError, TransientError
from geoload.executors.threads import map_in_threads
from geoload.store.arrays import ArraySpec, LayerArrays
from geoload.store.backend import StoreBackend
from geoload.store.index import StoreRoot, read_root
from geoload.store.shard import Shard
from geoload.store.shard_tags import create_tag
from geoload.utils.atomic_writes import get_temporary_path
from geoload.utils.formatting import format_list
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import Array

STORE_FILENAME_PATTERN = re.compile(r"zarr\.json|c(\.[0-9]+)+|\.DS_Store")  # A replacement may delete these files.
STAGING_MARKER_NAME = "made-by-geoload"
_MAX_LISTED_PATHS = 3


@dataclass(frozen=True, eq=False)
class LayerShards:
    """The shards that one layer has in the new store."""

    arrays: LayerArrays
    shard_ids: Array  # uint8 (shard, 16)
    tiles_per_shard: int

    def __len__(self) -> int:
        return len(self.shard_ids)

    def get_tag(self, spec: ArraySpec, shard_index: int) -> bytes:
        return create_tag(self.shard_ids, spec, shard_index)

    def open_shard(self, backend: StoreBackend, spec: ArraySpec, shard_index: int) -> Shard:
        """Open a shard in `backend`. Raise `CorruptShardError` unless it is the one that the new store expects."""
        return backend.open_shard(spec, shard_index, self.tiles_per_shard, self.get_tag(spec, shard_index))


class StagedStore(ABC):
    """A store that is being written. Readers do not see it until `publish_store`."""

    @property
    @abstractmethod
    def backend(self) -> StoreBackend:
        """The backend through which its files are written. It can be pickled for the workers of a cluster."""

    @abstractmethod
    def list_complete_shards(self, shards: LayerShards) -> list[int]:
        """Return the indices of the shards that it has already, from an interrupted run or from `reuse_shard`."""

    @abstractmethod
    def reuse_shard(self, key: str) -> None:
        """Adopt a shard of the existing store, if that is possible without copying it."""

    @abstractmethod
    def publish_store(self, root_content: bytes) -> None:
        """Write `root_content` as the root's `zarr.json`, and replace the existing store."""


class Destination(ABC):
    """The location to which a store is written."""

    @property
    @abstractmethod
    def backend(self) -> StoreBackend:
        """The backend of the published store."""

    @abstractmethod
    def read_existing_root(self) -> StoreRoot | None:
        """Return the root of the existing store, if any. Raise `StorageError` if the location holds other files."""

    @abstractmethod
    def list_reusable_shards(self, shards: LayerShards, progress: ProgressCallback) -> list[int]:
        """Return the indices of the shards that the existing store has intact, and with the expected tags."""

    @abstractmethod
    def stage_store(self, build_hash: str) -> AbstractContextManager[StagedStore]:
        """Begin a store, or resume the one that an interrupted run with the same `build_hash` left."""

    @abstractmethod
    def remove_staging_files(self) -> None:
        """Remove what an interrupted run left beside a store that is up to date."""

    def _read_replaceable_root(self) -> StoreRoot:
        try:
            return read_root(self.backend)
        except TransientError:
            raise
        except SourceError as error:
            raise StorageError(
                f"{self.backend}: exists and is not a store that this geoload can read. Choose a new path, or remove "
                "it yourself.",
                path=self.backend,
            ) from error


def get_staging_directory(store_path: Path) -> Path:
    """Return the directory that holds an unfinished local store."""
    return get_temporary_path(store_path)


def select_shards(
    predicate: Callable[[int], bool], shard_count: int, progress: ProgressCallback, thread_count: int | None = None
) -> list[int]:
    """Return the shard indices that satisfy `predicate`, which is called in threads."""
    selected_indices = []
    for shard_index, is_selected in enumerate(map_in_threads(predicate, range(shard_count), thread_count)):
        if is_selected:
            selected_indices.append(shard_index)
        progress("checked shards", shard_index + 1, shard_count)
    return selected_indices


def create_foreign_files_error(store: object, foreign_paths: Iterable[object]) -> StorageError:
    """Return the error for a destination whose replacement would delete files that are not geoload's."""
    return StorageError(
        f"{store}: holds files that geoload did not write ({format_list(list(foreign_paths), _MAX_LISTED_PATHS)}). "
        "Move them, or choose a new path.",
        path=store,
    )


def create_concurrent_writer_error(store: object) -> StorageError:
    """Return the error for a destination that another process is writing."""
    return StorageError(f"{store}: another `geoload tile` is writing it. Retry after that process exits.", path=store)
