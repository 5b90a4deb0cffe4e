"""Writing a Zarr v3 shard, with each chunk aligned so that the kernel can read it from a memory map."""

import errno
import os
import stat
import threading
from pathlib import Path
from typing import Any

import numpy as np

from geoload.store.arrays import ArraySpec
from geoload.store.shard import ABSENT, CHECKSUM_BYTES, compute_checksum
from geoload.store.shard_tags import UNTAGGED, encode_tag
from geoload.utils.arithmetic import round_up
from geoload.utils.atomic_writes import get_temporary_path
from geoload.utils.buffer_pool import ALIGNMENT
from geoload.utils.types import Array, IntArray

_MAX_BUFFERS_PER_WRITE = 1024  # This is Linux's `IOV_MAX`.
_READ_PERMISSIONS = stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH


class ShardWriter:
    """A writer that accepts tiles from any thread, in any order. The file appears at `path` only on `commit`."""

    def __init__(
        self, spec: ArraySpec, path: Path, tile_count: int, is_shared: bool = False, tag: bytes = UNTAGGED
    ) -> None:
        """Create the temporary file of a shard with `tile_count` slots.

        `is_shared` allows concurrent writers of the same shard, such as a worker that its cluster considers lost.
        """
        self._spec = spec
        self._path = path
        self._tag = tag
        self._temporary_path = get_temporary_path(path, unique=is_shared)
        path.parent.mkdir(exist_ok=True)
        self._file = self._temporary_path.open("wb", buffering=0)
        self._index = np.full((tile_count, spec.chunks_per_tile, 2), ABSENT, "<i8")  # Offsets and lengths.
        self._size = 0
        self._lock = threading.Lock()
        if tag:
            self._append_buffers([bytes(ALIGNMENT)])  # `commit` writes the tag here.

    def write_tiles(self, slots: IntArray, tiles: Array, is_fill: Array) -> None:
        """Append `tiles` (tile, band, ...). `is_fill` (tile, band) is True for planes that hold only the fill value."""
        codec = self._spec.codec
        chunk_shape = len(slots), self._spec.chunks_per_tile, -1
        chunks = tiles.reshape(chunk_shape)
        tile_indices, chunk_indices = np.nonzero(~is_fill.reshape(chunk_shape).all(axis=2))
        buffers: list[Any] = []
        lengths = []
        for tile_index, chunk_index in zip(tile_indices.tolist(), chunk_indices.tolist(), strict=True):
            chunk = chunks[tile_index, chunk_index]
            content = memoryview(codec.encode(chunk) if codec else chunk.view(np.uint8))
            length = content.nbytes + CHECKSUM_BYTES
            padding = bytes(-length % ALIGNMENT)
            lengths.append(length)
            buffers += content, compute_checksum(content) + padding
        if not buffers:
            return
        padded_lengths = round_up(np.array(lengths), ALIGNMENT)
        relative_offsets = padded_lengths.cumsum() - padded_lengths
        with self._lock:
            self._index[slots[tile_indices], chunk_indices] = np.stack([self._size + relative_offsets, lengths], axis=1)
            self._append_buffers(buffers)

    def commit(self, durable: bool) -> None:
        """Write the index, make the file read-only and rename it. With `durable`, sync it to the disk first."""
        index = self._index.tobytes()
        index_checksum = compute_checksum(index)
        if self._tag:
            stored_tag = encode_tag(self._tag, index_checksum)
            os.pwrite(self._file.fileno(), stored_tag, 0)
            self._append_buffers([stored_tag])
        self._append_buffers([index, index_checksum])
        if durable:
            os.fsync(self._file.fileno())
        self.close()
        self._temporary_path.chmod(self._temporary_path.stat().st_mode & _READ_PERMISSIONS)
        self._temporary_path.replace(self._path)

    def close(self) -> None:
        self._file.close()

    def _append_buffers(self, buffers: list[Any]) -> None:
        for start in range(0, len(buffers), _MAX_BUFFERS_PER_WRITE):
            buffer_group = buffers[start : start + _MAX_BUFFERS_PER_WRITE]
            length = sum(map(len, buffer_group))
            if os.writev(self._file.fileno(), buffer_group) != length:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._size += length
