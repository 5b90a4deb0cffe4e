"""Passing a dataset's index to spawned workers as one memory-mapped file, so that they do not each hold a copy."""

import io
import mmap
import pickle
import tempfile
import weakref
from dataclasses import fields
from functools import partial
from multiprocessing.reduction import DupFd
from typing import Any, override

import numpy as np

from geoload.model.scenes import Scenes
from geoload.utils.buffer_pool import ALIGNMENT
from geoload.utils.columnar import MIN_COLUMNAR_ITEM_COUNT, CompressedRecords


class _OutOfBandPickler(pickle.Pickler):
    """Appends the memory of arrays to `buffers`, and converts large per-scene data to compact arrays."""

    def __init__(self, file: io.BytesIO, buffers: list[pickle.PickleBuffer]) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)

    @override
    def reducer_override(self, item: object) -> Any:
        # A row that is broadcast to all frames would otherwise be pickled once for each.
        if isinstance(item, np.ndarray) and item.ndim == 2 and item.strides[0] == 0 and len(item) > 1:
            return np.broadcast_to, (item[0].copy(), item.shape)
        if isinstance(item, Scenes) and len(item) > MIN_COLUMNAR_ITEM_COUNT:
            columns: dict[str, Any] = {field.name: getattr(item, field.name) for field in fields(item)}
            columns["ids"] = CompressedRecords(item.ids)
            return partial(Scenes, **columns), ()
        return NotImplemented


class MappedPickle:
    """Unpickles as `content`, whose arrays are then copy-on-write maps of one anonymous temporary file."""

    def __init__(self, content: object) -> None:
        pickle_stream = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        _OutOfBandPickler(pickle_stream, buffers).dump(content)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._byte_ranges: list[slice] = []
        for segment in (pickle_stream.getbuffer(), *(buffer.raw() for buffer in buffers)):
            self._file.write(bytes(-self._file.tell() % ALIGNMENT))
            start = self._file.tell()
            self._file.write(segment)
            self._byte_ranges.append(slice(start, self._file.tell()))
        self._file.flush()

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_mapped_pickle, (DupFd(self._file.fileno()), self._byte_ranges)


def _load_mapped_pickle(descriptor: Any, byte_ranges: list[slice]) -> object:
    with open(descriptor.detach(), "rb") as file:  # noqa: PTH123
        file_map = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    pickle_stream, *buffers = (file_map[byte_range] for byte_range in byte_ranges)
    return pickle.loads(pickle_stream, buffers=buffers)
