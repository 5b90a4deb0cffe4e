"""Bounds-checked reads of byte ranges in the header of a local or remote file."""

import os
from abc import ABC, abstractmethod
from io import FileIO
from typing import override

from geoload.errors import SourceError
from geoload.filesystems.http_requests import FetchResult, fetch_file
from geoload.filesystems.urls import redact_url

BUFFER_BYTES = 16 << 10  # The unit in which headers are read. Most headers fit in the first one.


class ByteReader(ABC):
    """A reader that reports any range beyond the end of its file as truncation."""

    path: str  # For error messages. It holds no secret.
    file_size: int

    def read(self, offset: int, length: int) -> bytes:
        """Return `length` bytes from `offset`. Raise `SourceError` if the file is too short."""
        self.require_size(offset + length)
        return self._read_unchecked(offset, length)

    def require_size(self, min_size: int) -> None:
        """Raise `SourceError` if the file has fewer than `min_size` bytes."""
        if min_size > self.file_size:
            raise SourceError(
                f"{self.path}: is truncated: it has {self.file_size:,} bytes, and its header needs at least "
                f"{min_size:,}. Download or copy it again, or exclude it from the source.",
                path=self.path,
            )

    @abstractmethod
    def _read_unchecked(self, offset: int, length: int) -> bytes: ...


class LocalByteReader(ByteReader):
    """A reader of an open local file, which buffers the start of the file."""

    def __init__(self, path: str, file: FileIO) -> None:
        self.path = path
        self._descriptor = file.fileno()
        self.file_size = os.fstat(self._descriptor).st_size
        self._leading_bytes = file.read(BUFFER_BYTES)

    @override
    def _read_unchecked(self, offset: int, length: int) -> bytes:
        if offset + length <= len(self._leading_bytes):
            return self._leading_bytes[offset : offset + length]
        return os.pread(self._descriptor, length, offset)


class RemoteByteReader(ByteReader):
    """A reader of a URL, which requests aligned blocks of `BUFFER_BYTES` and requests none twice."""

    def __init__(self, address: str) -> None:
        self.path = redact_url(address)
        self._address = address
        self._blocks: dict[int, FetchResult] = {}
        self.file_size = self._fetch_block(0).file_size

    @override
    def _read_unchecked(self, offset: int, length: int) -> bytes:
        if length > BUFFER_BYTES:
            return fetch_file(self._address, offset, length).content
        first_index, start = divmod(offset, BUFFER_BYTES)
        last_index = (offset + length - 1) // BUFFER_BYTES
        content = b"".join(self._fetch_block(index).content for index in range(first_index, last_index + 1))
        return content[start : start + length]

    def _fetch_block(self, index: int) -> FetchResult:
        if index not in self._blocks:
            self._blocks[index] = fetch_file(self._address, index * BUFFER_BYTES, BUFFER_BYTES)
        return self._blocks[index]
