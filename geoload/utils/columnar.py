"""Compact storage for very many items, without one Python object for each."""

import pickle
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from geoload.utils.types import Array

MIN_COLUMNAR_ITEM_COUNT = 5000  # With fewer items, compact storage does not pay.
_WINDOW_BITS = -12  # This selects raw Deflate with a window of 4 KiB.


class CompressedRecords[Item](Sequence[Item]):
    """A sequence of pickled items in one array. Forked workers share it, since a read changes no reference count."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._dictionary = pickle.dumps(items[0])  # Most of each record equals the first.
        records = [self._compress_item(item) for item in items]
        self._offsets = np.cumsum([0, *map(len, records)])
        self.buffer = np.frombuffer(bytearray().join(records), np.uint8)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        selection = range(len(self))[index]  # This checks the bounds, and resolves negative indices and slices.
        if isinstance(selection, range):
            return [self[item_index] for item_index in selection]
        record = self.buffer[self._offsets[selection] : self._offsets[selection + 1]].tobytes()
        return pickle.loads(zlib.decompressobj(_WINDOW_BITS, self._dictionary).decompress(record))

    def _compress_item(self, item: Item) -> bytes:
        compressor = zlib.compressobj(level=1, wbits=_WINDOW_BITS, memLevel=2, zdict=self._dictionary)
        return compressor.compress(pickle.dumps(item)) + compressor.flush()


def broadcast_uniform_rows(table: Array) -> Array:
    """Return an equal table that occupies the memory of one row if all rows are equal."""
    if _is_broadcast(table) or (table == table[0]).all():
        return np.broadcast_to(table[0].copy(), table.shape)
    return table


def collapse_uniform_rows(table: Array) -> Array:
    """Return only the first row of a table that `broadcast_uniform_rows` compacted, and any other table unchanged."""
    return table[:1] if _is_broadcast(table) else table


def _is_broadcast(table: Array) -> bool:
    return table.strides[0] == 0
