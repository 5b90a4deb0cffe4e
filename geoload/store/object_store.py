"""A store in S3 or behind a web server."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import override

from geoload.errors import CorruptShardError, SourceError
from geoload.filesystems import s3
from geoload.filesystems.http_requests import (
    EmptyFileError,
    FetchResult,
    RemoteFileNotFoundError,
    fetch_file,
    fetch_file_once,
)
from geoload.filesystems.replicas import are_versions_equivalent
from geoload.filesystems.retry import get_retry_policy, use_retry_policy
from geoload.filesystems.urls import redact_url
from geoload.store import ROOT_KEY
from geoload.store.arrays import ArraySpec
from geoload.store.backend import StoreBackend
from geoload.store.remote_shard import RemoteShardCache, RemoteShardFile, UncachedShard
from geoload.store.shard import Shard


class ObjectStoreBackend(StoreBackend):
    """The files below a URL. Only `s3://` URLs can be written.

    Assign `page_cache` before opening a shard. It is no constructor argument because the cache is keyed by the store's
    root, which is read through this backend.
    """

    page_cache: RemoteShardCache

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._retry_policy = get_retry_policy()
        self._root_response: FetchResult | None = None  # The first response for the root's `zarr.json`.

    def __str__(self) -> str:
        return redact_url(self.url)

    @property
    @override
    def local_path(self) -> None:
        return None

    def get_url(self, key: str) -> str:
        """Return the URL of a file. It may contain credentials."""
        return f"{self.url}/{key}"

    @override
    def read_file(self, key: str) -> bytes:
        try:
            with use_retry_policy(self._retry_policy):
                response = fetch_file(self.get_url(key))
        except RemoteFileNotFoundError as error:
            raise FileNotFoundError(str(error)) from error
        if key == ROOT_KEY and self._root_response is None:
            self._root_response = response
        return response.content

    @override
    def write_file(self, key: str, content: bytes) -> None:
        s3.put_object(self.get_url(key), content)

    @override
    def open_shard(self, spec: ArraySpec, shard_index: int, tile_count: int, tag: bytes) -> Shard:
        return self.page_cache.open_shard(spec, self._get_shard_file(spec, shard_index), tile_count, shard_index, tag)

    def has_shard(self, spec: ArraySpec, shard_index: int, tile_count: int, tag: bytes) -> bool:
        """Return whether the server, as opposed to the cache, has this shard with an intact index and this `tag`."""
        try:
            UncachedShard(spec, self._get_shard_file(spec, shard_index), tile_count, shard_index, tag)
        except CorruptShardError:
            return False
        return True

    @override
    @contextmanager
    def open_shard_directory(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="geoload-upload-") as directory:
            yield Path(directory)

    @override
    def commit_shard(self, directory: Path, key: str) -> None:
        with (directory / key).open("rb") as file:
            s3.put_object(self.get_url(key), file)
        (directory / key).unlink()

    def check_root_unchanged(self) -> None:
        """Raise `SourceError` if the root's `zarr.json` differs from the one that this backend first read."""
        if self._root_response is None:
            return
        try:
            content = self.read_file(ROOT_KEY)
        except FileNotFoundError:
            raise SourceError(
                f"{self}: was deleted, or is being replaced, while in use. Open it again.", path=self
            ) from None
        if content != self._root_response.content:
            raise SourceError(f"{self}: was replaced by another store while in use. Open it again.", path=self)

    def _get_shard_file(self, spec: ArraySpec, shard_index: int) -> RemoteShardFile:
        key = spec.get_shard_key(shard_index)
        return RemoteShardFile(
            key=key,
            redacted_url=f"{self}/{key}",
            fetch_range=partial(self._fetch_range, key, shard_index),
            are_versions_equivalent=partial(self._are_versions_equivalent, key),
        )

    def _are_versions_equivalent(
        self, key: str, expected_version: str, actual_version: str, identifying_suffix: bytes | None
    ) -> bool:
        with use_retry_policy(self._retry_policy):
            return are_versions_equivalent(self.get_url(key), expected_version, actual_version, identifying_suffix)

    def _fetch_range(self, key: str, shard_index: int, start: int, length: int, *, retry: bool) -> FetchResult:
        """Fetch a byte range of a shard. Raise `CorruptShardError` if the shard is missing or empty."""
        fetch_range = fetch_file if retry else fetch_file_once
        try:
            with use_retry_policy(self._retry_policy):
                response = fetch_range(self.get_url(key), start, length)
        except EmptyFileError:
            raise CorruptShardError(f"{self}/{key}: is truncated.", shard_index, path=self) from None
        except RemoteFileNotFoundError as error:
            if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            raise CorruptShardError(f"{self}/{key}: is missing.", shard_index, path=self) from None
        # Shards of format 1 have no tag. The root is written last, so only a later shard can be a newer store's.
        is_index_request = start < 0
        if is_index_request and self._root_response and response.modified_time >= self._root_response.modified_time:
            self.check_root_unchanged()
        return response
