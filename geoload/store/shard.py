"""Reading a Zarr v3 shard: checksummed chunks, followed by a checksummed index of their offsets and lengths.

geoload reads these bytes itself, and not through zarr, so that the kernel can work on a mapped file without a copy.
"""

import ctypes
import functools
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from crc32c import crc32c

from geoload.errors import CorruptShardError
from geoload.kernels.blosc import find_blosc_decoder
from geoload.store.arrays import ArraySpec
from geoload.store.memory_maps import FileMap, can_create_map
from geoload.store.shard_tags import STORED_TAG_BYTES, is_expected_tag
from geoload.utils.buffer_pool import ALIGNMENT
from geoload.utils.types import Array

ABSENT = -1  # This is 2**64 - 1 in the index. It marks a chunk that holds only the fill value, and is not stored.
CHECKSUM_BYTES = 4
_CRC_RESIDUE = 0x48674BC7  # This is the CRC32C of any bytes that end with their own CRC32C.
_MAX_CHUNKS_PER_SPAN = 16
_BLOSC_HEADER = struct.Struct("<4xI4xI")  # The decoded length and the encoded length of a frame.
_INDEX_ENTRY = struct.Struct("<qq")

type IndexEntry = tuple[int, int]  # A chunk's offset, and its length including the checksum.


def compute_checksum(content: Any) -> bytes:
    """Return the CRC32C of a buffer as Zarr stores it."""
    return crc32c(content).to_bytes(CHECKSUM_BYTES, "little")


def has_valid_checksum(content: Any, initial_crc: int = 0) -> bool:
    """Return whether a buffer ends with its checksum. `initial_crc` is the CRC32C of any bytes that precede it."""
    return crc32c(content, initial_crc) == _CRC_RESIDUE


class Shard:
    """One shard file. Methods verify chunks before they return them, and raise `CorruptShardError` otherwise."""

    _checks_first_tag_on_open = True  # It is False where that check would take a separate request.

    def __init__(
        self, spec: ArraySpec, path: Path | str, tile_count: int, shard_index: int = -1, tag: bytes | None = None
    ) -> None:
        """Load and validate the index of a shard with `tile_count` slots.

        `tag` is the one that the store's root expects. A pack has none, since its path identifies its content.
        """
        self._spec = spec
        self._path = str(path)
        self._c_path = ctypes.create_string_buffer(os.fsencode(path))
        self._shard_index = shard_index
        self._tag = tag
        self._codec = spec.codec
        self._identity: tuple[int, int, int] | None = None
        self._map: FileMap | None = None
        index_bytes = tile_count * spec.chunks_per_tile * _INDEX_ENTRY.size + CHECKSUM_BYTES
        self._size, tail = self._load_index(STORED_TAG_BYTES + index_bytes)
        stored_index = tail[-index_bytes:]
        if len(stored_index) < index_bytes or not has_valid_checksum(stored_index):
            raise self.create_error("is truncated, or its index is corrupt")
        self._index = stored_index[:-CHECKSUM_BYTES]
        self._index_checksum = stored_index[-CHECKSUM_BYTES:]
        self._check_tag(tail[:-index_bytes])
        if self._checks_first_tag_on_open:
            self._check_first_tag()
        self.is_empty = self._validate_entries(index_offset=self._size - index_bytes) == 0

    @property
    def is_mapped(self) -> bool:
        return self._map is not None

    @property
    def mapped_range(self) -> tuple[int, int]:
        """The start and stop addresses of the map, or zeros if the shard is not mapped."""
        if self._map is None:
            return 0, 0
        return self._map.address, self._map.address + self._size

    def try_mapping(self) -> None:
        """Map the file if that is possible. An unmapped shard is read with `read_chunks_into`."""
        if self.is_empty or not can_create_map():
            return
        if self._codec and not find_blosc_decoder():  # Only the kernel decodes mapped chunks.
            return
        with self._open_file() as file, suppress(OSError):
            self._map = FileMap(file.fileno(), self._size)
            self._mapped_bytes = self._map.get_view()

    def get_path_address(self) -> int:
        """Return the address of the path as a C string, or 0 if that path's `stat` cannot replace `check_unchanged`."""
        return ctypes.addressof(self._c_path)

    def check_unchanged(self) -> None:
        """Raise `CorruptShardError` if the file has changed since it was mapped.

        A map shows later writes to chunks that were already verified, and an access past the file's end is fatal.
        """
        if self._map is None:
            return
        with suppress(OSError):
            if _get_identity(os.stat(self._path)) == self._identity:  # noqa: PTH116
                return
        raise self.create_error("changed while in use")

    def get_entries(self, chunk_indices: list[int]) -> list[IndexEntry]:
        """Return the index entries of chunks. A chunk's index is `slot * chunks_per_tile + chunk within the tile`."""
        return [_INDEX_ENTRY.unpack_from(self._index, _INDEX_ENTRY.size * chunk_index) for chunk_index in chunk_indices]

    def prefetch_chunks(self, entries: list[IndexEntry]) -> None:
        """Ask the operating system to start reading these chunks from the disk."""
        if self._map is not None:
            for span in _group_adjacent_chunks(entries):
                self._map.read_ahead(*_get_byte_range(span))

    def locate_chunks(self, entries: list[IndexEntry]) -> list[int]:
        """Verify chunks of a mapped shard, and return their addresses, or `ABSENT`."""
        assert self._map
        for span in _group_adjacent_chunks(entries):
            # One call verifies all bands of a tile, since each call must reacquire the GIL.
            start, stop = _get_byte_range(span)
            _, chunk_length = span[0]
            if self._codec or crc32c(self._mapped_bytes[start:stop]) != _compute_span_crc(len(span), chunk_length):
                for offset, length in span:  # Another program may have written other padding between the chunks.
                    self._verify_chunk(self._mapped_bytes[offset : offset + length])
        return [ABSENT if offset == ABSENT else self._map.address + offset for offset, _ in entries]

    def read_chunks_into(self, entries: list[IndexEntry], output: Array) -> None:
        """Verify and decode each chunk into a row of `output`, which is uint8 (chunk, byte)."""
        checksum = bytearray(CHECKSUM_BYTES)
        with self._open_file(entries) as file:
            for (offset, length), row in zip(entries, output, strict=True):
                if offset == ABSENT:
                    row[:] = self._spec.fill_value
                elif self._codec:
                    content = memoryview(os.pread(file.fileno(), length, offset))
                    self._verify_chunk(content)
                    try:
                        self._codec.decode(content[:-CHECKSUM_BYTES], row)
                    except RuntimeError as error:
                        raise self.create_error("has a chunk that cannot be decoded") from error
                else:
                    os.preadv(file.fileno(), [row, checksum], offset)
                    self._verify_checksum(checksum, crc32c(row))

    def verify_all_chunks(self) -> None:
        """Read the entire shard, and verify its first tag and the checksum of every chunk."""
        self._check_first_tag()
        entries = [(offset, length) for offset, length in _INDEX_ENTRY.iter_unpack(self._index) if offset != ABSENT]
        with self._open_file(entries) as file:
            for offset, length in entries:
                self._verify_checksum(os.pread(file.fileno(), length, offset))

    def create_error(self, cause: str) -> CorruptShardError:
        """Return an error whose message is the shard's path followed by `cause`."""
        return CorruptShardError(f"{self._path}: {cause}.", self._shard_index, path=self._path)

    def _validate_entries(self, index_offset: int) -> int:
        """Check that each stored chunk has a possible length and ends before the index. Return their number."""
        offsets, lengths = np.frombuffer(self._index, "<i8").reshape(-1, 2).T
        is_stored = offsets != ABSENT
        offsets = offsets[is_stored]
        lengths = lengths[is_stored]
        if self._codec:
            has_wrong_length = lengths < _BLOSC_HEADER.size + CHECKSUM_BYTES
        else:
            has_wrong_length = lengths != self._spec.chunk_bytes + CHECKSUM_BYTES
        if (has_wrong_length | (offsets < 0) | (lengths > index_offset - offsets)).any():
            raise self.create_error("has chunks that do not fit the array")
        return len(offsets)

    def _check_first_tag(self) -> None:
        if self._tag is not None:
            with self._open_file([(0, STORED_TAG_BYTES)]) as file:
                self._check_tag(os.pread(file.fileno(), STORED_TAG_BYTES, 0))

    def _check_tag(self, stored_tag: bytes) -> None:
        if self._tag is not None and not is_expected_tag(stored_tag, self._tag, self._index_checksum):
            raise self.create_error(
                "is not the shard that the store's zarr.json expects, as after an incomplete copy over another store "
                "or a write by another program"
            )

    def _verify_chunk(self, content: memoryview) -> None:
        self._verify_checksum(content)
        if self._codec:  # Blosc trusts the lengths in its header.
            expected_lengths = self._spec.chunk_bytes, len(content) - CHECKSUM_BYTES
            if _BLOSC_HEADER.unpack_from(content) != expected_lengths:
                raise self.create_error("has chunks that do not fit the array")

    def _verify_checksum(self, content: Any, initial_crc: int = 0) -> None:
        if not has_valid_checksum(content, initial_crc):
            raise self.create_error("has a chunk that fails its checksum")

    def _load_index(self, length: int) -> tuple[int, bytes]:
        """Return the size of the file and its last `length` bytes."""
        with self._open_file() as file:
            assert self._identity
            _, size, _ = self._identity
            return size, os.pread(file.fileno(), length, max(size - length, 0))

    @contextmanager
    def _open_file(self, entries: Sequence[IndexEntry] = ()) -> Iterator[BinaryIO]:
        """Open the file whose index was loaded. `entries` tells a subclass which chunks will be read."""
        try:
            with open(self._path, "rb", buffering=0) as file:  # noqa: PTH123
                identity = _get_identity(os.fstat(file.fileno()))
                if self._identity not in (None, identity):
                    raise self.create_error("was replaced while in use")
                self._identity = identity
                yield file
        except OSError as error:
            raise self.create_error(f"cannot be read ({error.strerror})") from error


def find_corruptions(
    arrays: Iterable[ArraySpec], open_shard: Callable[[ArraySpec], Shard], verify_checksums: bool
) -> list[CorruptShardError]:
    """Open one shard of each array, and return an error for each that is missing or truncated.

    With `verify_checksums`, also read all of their chunks.
    """
    errors = []
    for spec in arrays:
        try:
            shard = open_shard(spec)
            if verify_checksums:
                shard.verify_all_chunks()
        except CorruptShardError as error:
            # The original error's traceback would keep the dataset open.
            errors.append(CorruptShardError(str(error), error.shard_index, path=error.path))
    return errors


def _get_identity(stat: os.stat_result) -> tuple[int, int, int]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _group_adjacent_chunks(entries: list[IndexEntry]) -> list[list[IndexEntry]]:
    """Return spans of stored chunks that follow one another in the file, with only alignment padding between them."""
    spans: list[list[IndexEntry]] = []
    next_offset = ABSENT
    for offset, length in entries:
        if offset == ABSENT:
            continue
        if offset != next_offset or len(spans[-1]) == _MAX_CHUNKS_PER_SPAN:
            spans.append([])
        spans[-1].append((offset, length))
        padding = -length % ALIGNMENT
        next_offset = offset + length + padding
    return spans


def _get_byte_range(span: list[IndexEntry]) -> tuple[int, int]:
    first_offset, _ = span[0]
    last_offset, last_length = span[-1]
    return first_offset, last_offset + last_length


@functools.lru_cache(maxsize=1024)
def _compute_span_crc(chunk_count: int, chunk_length: int) -> int:
    """Return the CRC32C of a span of intact chunks. A CRC is linear, so the content of the chunks does not matter."""
    content = bytes(chunk_length - CHECKSUM_BYTES)
    padding = bytes(-chunk_length % ALIGNMENT)
    return crc32c(padding.join([content + compute_checksum(content)] * chunk_count))
