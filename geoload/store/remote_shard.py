"""The interfaces between a store behind a URL and the local cache through which its shards are read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, override

from geoload.filesystems.http_requests import FetchResult
from geoload.store.arrays import ArraySpec
from geoload.store.shard import Shard


class RangeFetcher(Protocol):
    """A function that fetches a byte range of one remote file."""

    def __call__(self, start: int, length: int, *, retry: bool) -> FetchResult:
        """Return `length` bytes from `start`, which counts from the end of the file if it is negative."""


@dataclass(frozen=True, kw_only=True)
class RemoteShardFile:
    """A shard file on a server."""

    key: str  # The path below the store's root.
    redacted_url: str
    fetch_range: RangeFetcher
    # Its arguments are the expected version, the actual version, and a suffix of the file that identifies it, if any.
    are_versions_equivalent: Callable[[str, str, bytes | None], bool]


class RemoteShardCache(Protocol):
    """A bounded local copy of the shards of one remote store. `geoload.cache.pages.PageCache` implements it."""

    max_bytes: int

    def open_shard(
        self, spec: ArraySpec, file: RemoteShardFile, tile_count: int, shard_index: int, tag: bytes
    ) -> Shard:
        """Return a shard that fetches from `file` whatever the local copy lacks."""

    def get_path(self, key: str) -> Path: ...

    def discard(self, key: str) -> None:
        """Delete the local copy of a shard, if there is one."""


class UncachedShard(Shard):
    """The tag and index of a shard as the server has them now. The constructor validates them; no chunk is readable."""

    _checks_first_tag_on_open = False

    def __init__(self, spec: ArraySpec, file: RemoteShardFile, tile_count: int, shard_index: int, tag: bytes) -> None:
        self._file = file
        super().__init__(spec, file.redacted_url, tile_count, shard_index, tag)

    @override
    def _load_index(self, length: int) -> tuple[int, bytes]:
        response = self._file.fetch_range(-length, length, retry=True)
        return response.file_size, response.content
