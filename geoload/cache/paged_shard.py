"""A remote shard that is fetched page by page into a sparse file in the cache.

The local file holds the shard's bytes at their original offsets, then one byte per page that is nonzero if the page is
present, and then a trailer with the shard's size and version.
"""

import errno
import fcntl
import os
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, override

from geoload.cache.directory import ENTRY_SUFFIX, OBJECTS_DIRECTORY, WRITE_HINT
from geoload.cache.policy import get_cache_policy
from geoload.errors import GeoloadError
from geoload.filesystems.http_requests import MAX_CONCURRENT_STORE_REQUESTS
from geoload.store.arrays import ArraySpec
from geoload.store.remote_shard import RemoteShardFile
from geoload.store.shard import ABSENT, IndexEntry, Shard
from geoload.utils.arithmetic import ceil_div
from geoload.utils.atomic_writes import generate_temporary_name, remove_on_exit
from geoload.utils.disk import translate_write_errors
from geoload.utils.process_local import ProcessLocal

if TYPE_CHECKING:
    from geoload.cache.pages import PageCache

_MAX_PAGES_PER_REQUEST = 4
_FILE_OVERHEAD_BYTES = 8192  # The page flags and the trailer, rounded up to disk blocks.
_TRAILER = struct.Struct("<q32s")  # The shard's size and version.
_FLOCK = struct.Struct("hhqqi4x")  # Linux's `struct flock`: type, whence, start, length and process id.
_fetch_pool = ProcessLocal(lambda: ThreadPoolExecutor(MAX_CONCURRENT_STORE_REQUESTS, "fetch"))


class PagedShard(Shard):
    """A shard that is read from its local copy, after the pages that the copy lacks have been fetched."""

    _checks_first_tag_on_open = False

    def __init__(
        self,
        spec: ArraySpec,
        remote_file: RemoteShardFile,
        tile_count: int,
        shard_index: int,
        tag: bytes,
        page_cache: "PageCache",
    ) -> None:
        self._remote_file = remote_file
        self._page_cache = page_cache
        self._page_bytes = get_cache_policy().page_bytes
        self._local_path = page_cache.get_path(remote_file.key)
        super().__init__(spec, remote_file.redacted_url, tile_count, shard_index, tag)

    @override
    def try_mapping(self) -> None:
        """Map the local copy only if it will not be evicted, since a map keeps a deleted file on the disk."""
        if self._page_cache.fits_entire_store:
            super().try_mapping()

    @override
    def get_path_address(self) -> int:
        """Return 0, because the local path may name a newer copy that lacks pages which the map has."""
        return 0

    @override
    def check_unchanged(self) -> None:
        if self._map is not None:
            with suppress(FileNotFoundError):  # A map remains valid after its file is unlinked.
                if self._local_path.stat().st_size < self._size:
                    raise self.create_error("changed while in use")

    @override
    def prefetch_chunks(self, entries: list[IndexEntry]) -> None:
        """Start to fetch the missing pages of these chunks concurrently."""
        page_indices = self._list_pages(entries)
        if not page_indices:
            return
        with self._open_file() as file:
            for pages in self._find_missing_ranges(file, page_indices):
                _fetch_pool.get_value().submit(self._prefetch_pages, pages)

    @override
    def locate_chunks(self, entries: list[IndexEntry]) -> list[int]:
        with self._open_file(entries):
            return super().locate_chunks(entries)

    @override
    def _load_index(self, length: int) -> tuple[int, bytes]:
        with suppress(OSError, struct.error), self._local_path.open("rb") as file:
            trailer_offset = file.seek(-_TRAILER.size, os.SEEK_END)
            size, self._version = _TRAILER.unpack(os.pread(file.fileno(), _TRAILER.size, trailer_offset))
            self._tail = os.pread(file.fileno(), min(length, size), max(size - length, 0))
            return size, self._tail
        response = self._remote_file.fetch_range(-length, length, retry=True)
        self._size = response.file_size
        self._version = response.version.encode()
        self._tail = response.content
        self._create_local_file().close()
        return response.file_size, response.content

    @override
    @contextmanager
    def _open_file(self, entries: Sequence[IndexEntry] = ()) -> Iterator[BinaryIO]:
        """Open the local copy, creating it if it was evicted, and fetch the pages that hold `entries`."""
        with translate_write_errors(self._page_cache.cache.root, WRITE_HINT):
            try:
                file: BinaryIO = self._local_path.open("r+b", buffering=0)
            except FileNotFoundError:
                file = self._create_local_file()
            with file:
                # The extra byte detects a file that is too long.
                trailer = os.pread(file.fileno(), _TRAILER.size + 1, self._size + self._page_count)
                if len(trailer) != _TRAILER.size:
                    raise self.create_error("was replaced while in use")
                self._check_version(*_TRAILER.unpack(trailer))
                with suppress(PermissionError):
                    os.utime(file.fileno())  # Eviction orders the copies by their modification times.
                for pages in self._find_missing_ranges(file, self._list_pages(entries)):
                    self._fetch_pages(file, pages, retry=True)
                yield file

    @property
    def _page_count(self) -> int:
        return ceil_div(self._size, self._page_bytes)

    def _check_version(self, size: int, version: bytes) -> None:
        """Raise `CorruptShardError` unless `size` and `version` are those of the file whose index was loaded."""
        if size == self._size and version == self._version:
            return
        expected_version = self._version.decode("latin-1")
        actual_version = version.decode("latin-1")
        identifying_suffix = self._tail if self._tag else None
        if size != self._size or not self._remote_file.are_versions_equivalent(
            expected_version, actual_version, identifying_suffix
        ):
            raise self.create_error("was replaced while in use")

    def _create_local_file(self) -> BinaryIO:
        """Create a local copy that has the shard's index and no pages, and return it open."""
        cache = self._page_cache.cache
        with translate_write_errors(cache.root, WRITE_HINT):
            self._page_cache.evict_for(len(self._tail) + _FILE_OVERHEAD_BYTES)
            temporary_path = cache.ensure_directory(OBJECTS_DIRECTORY) / generate_temporary_name(ENTRY_SUFFIX)
            with remove_on_exit(temporary_path):
                with temporary_path.open("wb") as file:
                    file.seek(self._size - len(self._tail))
                    file.write(self._tail + bytes(self._page_count) + _TRAILER.pack(self._size, self._version))
                cache.share_paths(temporary_path)
                with cache.hold_lock("pages", self._local_path.name):
                    with suppress(FileNotFoundError):  # Another thread may have created it and fetched pages.
                        return self._local_path.open("r+b", buffering=0)
                    created_file = temporary_path.open("r+b", buffering=0)
                    temporary_path.replace(self._local_path)
                    return created_file

    def _list_pages(self, entries: Sequence[IndexEntry]) -> list[int]:
        """Return the indices of the pages that hold the chunks, in ascending order."""
        page_indices: set[int] = set()
        for offset, length in entries:
            if offset != ABSENT:
                page_indices.update(range(offset // self._page_bytes, (offset + length - 1) // self._page_bytes + 1))
        return sorted(page_indices)

    def _find_missing_ranges(self, file: BinaryIO, page_indices: Iterable[int]) -> list[range]:
        """Return the pages that `file` lacks, merged into ranges that one request can fetch."""
        is_present = os.pread(file.fileno(), self._page_count, self._size)
        ranges: list[range] = []
        for page_index in page_indices:
            if is_present[page_index]:
                continue
            if ranges and ranges[-1].stop == page_index and len(ranges[-1]) < _MAX_PAGES_PER_REQUEST:
                ranges[-1] = range(ranges[-1].start, page_index + 1)
            else:
                ranges.append(range(page_index, page_index + 1))
        return ranges

    def _prefetch_pages(self, pages: range) -> None:
        # The reader that needs these pages retries, and reports errors.
        with suppress(GeoloadError), self._open_file() as file:
            self._fetch_pages(file, pages, retry=False)

    def _fetch_pages(self, file: BinaryIO, pages: range, retry: bool) -> None:
        with _lock_pages(file, pages):
            for missing_pages in self._find_missing_ranges(
                file, pages
            ):  # The lock's last holder may have fetched some.
                start = missing_pages.start * self._page_bytes
                length = min(missing_pages.stop * self._page_bytes, self._size) - start
                self._page_cache.evict_for(length)
                response = self._remote_file.fetch_range(start, length, retry=retry)
                self._check_version(response.file_size, response.version.encode())
                if os.pwrite(file.fileno(), response.content, start) != length:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                os.pwrite(file.fileno(), b"\1" * len(missing_pages), self._size + missing_pages.start)


@contextmanager
def _lock_pages(file: BinaryIO, pages: range) -> Iterator[None]:
    """Exclude other threads and processes, so that each page is fetched once. Only Linux has such locks."""

    def set_lock(lock_type: int) -> None:
        if sys.platform == "linux":
            fcntl.fcntl(file, fcntl.F_OFD_SETLKW, _FLOCK.pack(lock_type, os.SEEK_SET, pages.start, len(pages), 0))

    set_lock(fcntl.F_WRLCK)
    try:
        yield
    finally:
        set_lock(fcntl.F_UNLCK)
