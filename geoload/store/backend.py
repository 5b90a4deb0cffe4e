"""Access to the files of a store, and its implementation for a local directory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import override

from geoload.errors import SourceError
from geoload.store.arrays import ArraySpec
from geoload.store.shard import Shard
from geoload.utils.atomic_writes import write_atomically


class StoreBackend(ABC):
    """The files of one store. A key is a path below its root, and `str` returns its location without credentials."""

    @property
    @abstractmethod
    def local_path(self) -> Path | None:
        """The directory of the store, or None if it is remote."""

    @abstractmethod
    def read_file(self, key: str) -> bytes:
        """Return the content of a file. Raise `OSError` if it does not exist."""

    @abstractmethod
    def write_file(self, key: str, content: bytes) -> None:
        """Create or replace a file atomically."""

    @abstractmethod
    def open_shard(self, spec: ArraySpec, shard_index: int, tile_count: int, tag: bytes) -> Shard:
        """Open a shard of `tile_count` slots. Raise `CorruptShardError` unless it has a valid index and this `tag`."""

    @abstractmethod
    def open_shard_directory(self) -> AbstractContextManager[Path]:
        """Provide a local directory in which to write shards under their keys."""

    @abstractmethod
    def commit_shard(self, directory: Path, key: str) -> None:
        """Add to the store a shard that has been completed in the directory from `open_shard_directory`."""


class DirectoryBackend(StoreBackend):
    """A store in a directory of a local or mounted filesystem."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    @property
    @override
    def local_path(self) -> Path:
        return self.path

    @override
    def read_file(self, key: str) -> bytes:
        return (self.path / key).read_bytes()

    @override
    def write_file(self, key: str, content: bytes) -> None:
        path = self.path / key
        path.parent.mkdir(exist_ok=True)
        with write_atomically(path, durable=True) as temporary_path:
            temporary_path.write_bytes(content)

    @override
    def open_shard(self, spec: ArraySpec, shard_index: int, tile_count: int, tag: bytes) -> Shard:
        return Shard(spec, self.path / spec.get_shard_key(shard_index), tile_count, shard_index, tag)

    @override
    @contextmanager
    def open_shard_directory(self) -> Iterator[Path]:
        if not self.path.is_dir():  # A cluster's worker must not create it on a disk that only the worker sees.
            raise SourceError(
                f"{self.path}: does not exist. Write to a disk that all workers share, or to S3.", path=self.path
            )
        yield self.path

    @override
    def commit_shard(self, directory: Path, key: str) -> None:
        """Do nothing, because shards are written directly into the store's directory."""
