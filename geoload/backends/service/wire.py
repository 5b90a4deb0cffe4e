"""The wire format of a batch: a safetensors file whose metadata names each array's axes, optionally compressed."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numcodecs import blosc
from numpy.typing import DTypeLike

from geoload.backends.raw_windows import BodyChunk, FileChunk, RawWindows
from geoload.errors import LayoutError, TransientError
from geoload.model.axes import WINDOW_AXES, check_axes
from geoload.model.types import Compression
from geoload.store.arrays import create_blosc_codec
from geoload.store.shard import CHECKSUM_BYTES, compute_checksum, has_valid_checksum
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Array, IntArray

# `gaps` is `RawWindows.masked_window_indices`, and `gap_bits` is `RawWindows.validity_bits`.
RAW_AXES = {"values": WINDOW_AXES, "gaps": ("gap",), "gap_bits": ("gap", "band", "y", "x_byte")}

_HEADER_LENGTH_BYTES = 8
_HEADER_ALIGNMENT = 8
_MAX_HEADER_BYTES = 1 << 16
_MAX_CHUNK_BYTES = 2 << 20
_BLOSC_HEADER_BYTES = 16
_VERSION_HINT = "Run the same geoload version on the client and the server."

# Fills a buffer with the next bytes of a response.
type ReadInto = Callable[[memoryview], None]


def encode_batch(
    arrays: Mapping[str, Array | RawWindows], axes: Mapping[str, tuple[str, ...]]
) -> tuple[int, Iterator[BodyChunk]]:
    """Return the length in bytes of the safetensors file of `arrays`, and its content in chunks."""
    header: dict[str, Any] = {"__metadata__": {f"{name}.axes": ",".join(axes[name]) for name in arrays}}
    data_bytes = 0
    for name, array in arrays.items():
        start = data_bytes
        data_bytes += math.prod(array.shape) * array.dtype.itemsize
        header[name] = {
            "dtype": _get_dtype_name(array.dtype),
            "shape": array.shape,
            "data_offsets": [start, data_bytes],
        }
    header_json = json.dumps(header).encode()
    header_json += b" " * (-len(header_json) % _HEADER_ALIGNMENT)
    prefix = len(header_json).to_bytes(_HEADER_LENGTH_BYTES, "little") + header_json
    return len(prefix) + data_bytes, _iter_body_chunks(prefix, arrays.values())


def copy_chunks(chunks: Iterable[BodyChunk]) -> Iterator[Array]:
    """Yield the content of `chunks` as flat arrays of bounded size. File chunks are copied into memory."""
    for chunk in chunks:
        arrays = chunk.copy_remaining() if isinstance(chunk, FileChunk) else [chunk]
        for array in arrays:
            yield from _split_array(array)


def compress_chunks(chunks: Iterator[BodyChunk], compression: Compression) -> Iterator[Array]:
    """Yield each chunk in the form that a store uses: a Blosc frame, followed by its CRC32C."""
    codec = create_blosc_codec(compression)
    for chunk in copy_chunks(chunks):
        frame = codec.encode(chunk)
        yield np.frombuffer(frame + compute_checksum(frame), np.uint8)


def _iter_body_chunks(prefix: bytes, arrays: Iterable[Array | RawWindows]) -> Iterator[BodyChunk]:
    yield np.frombuffer(prefix, np.uint8)
    for array in arrays:
        chunks = array.iter_chunks() if isinstance(array, RawWindows) else [array]
        for chunk in chunks:
            if isinstance(chunk, FileChunk):
                yield chunk
            else:
                yield from _split_array(chunk)


def _split_array(array: Array) -> Iterator[Array]:
    items = array.reshape(-1)
    items_per_chunk = _MAX_CHUNK_BYTES // array.itemsize
    return (items[start : start + items_per_chunk] for start in range(0, len(items), items_per_chunk))


def _get_dtype_name(dtype: np.dtype[Any]) -> str:
    """Return the name that safetensors has for `dtype`."""
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def create_decompressing_reader(read_into: ReadInto, url: str) -> ReadInto:
    """Return a function that reads the decompressed content of the output of `compress_chunks`."""
    return _Decompressor(read_into, url).read_into


class _Decompressor:
    """Verifies and decompresses one Blosc frame at a time."""

    def __init__(self, read_compressed: ReadInto, url: str) -> None:
        self._read_compressed = read_compressed
        self._url = url
        self._pending = memoryview(b"")  # Decompressed bytes that did not fit the previous buffer.

    def read_into(self, buffer: memoryview) -> None:
        while len(buffer):
            if not len(self._pending):
                frame, content_bytes = self._read_frame()
                if content_bytes <= len(buffer):
                    blosc.decompress(frame, buffer[:content_bytes])
                    buffer = buffer[content_bytes:]
                    continue
                self._pending = memoryview(blosc.decompress(frame))
            byte_count = min(len(self._pending), len(buffer))
            buffer[:byte_count] = self._pending[:byte_count]
            self._pending = self._pending[byte_count:]
            buffer = buffer[byte_count:]

    def _read_frame(self) -> tuple[memoryview, int]:
        """Return the next frame, and the size of its decompressed content."""
        header = bytearray(_BLOSC_HEADER_BYTES)
        self._read_compressed(memoryview(header))
        _flags, content_bytes, _block_bytes, frame_bytes = np.frombuffer(header, "<u4").tolist()
        has_valid_content_size = 0 < content_bytes <= _MAX_CHUNK_BYTES
        has_valid_frame_size = _BLOSC_HEADER_BYTES <= frame_bytes <= _BLOSC_HEADER_BYTES + content_bytes
        if not has_valid_content_size or not has_valid_frame_size:
            raise LayoutError(f"{self._url}: the response is not a compressed geoload batch. {_VERSION_HINT}")
        frame = memoryview(header + bytes(frame_bytes - _BLOSC_HEADER_BYTES + CHECKSUM_BYTES))
        self._read_compressed(frame[_BLOSC_HEADER_BYTES:])
        if not has_valid_checksum(frame):
            raise TransientError(f"{self._url}: the response fails its checksum.")
        return frame[:-CHECKSUM_BYTES], content_bytes


class _ArrayEntry(NamedTuple):
    """What the header of a response declares for one array. The defaults describe a missing array."""

    axes: Sequence[str] = ()
    shape: Sequence[int] = ()
    dtype_name: object = None
    data_offsets: object = None


class BatchDecoder:
    """Reads the arrays of a raw batch in order. An unexpected axis, shape, dtype or offset raises `LayoutError`."""

    def __init__(self, read_into: ReadInto, url: str) -> None:
        self._read_into = read_into
        self._url = url
        self._data_offset = 0
        try:
            header_bytes = min(self._read_items((1,), "<u8").item(), _MAX_HEADER_BYTES)
            header = json.loads(self._read_items((header_bytes,), np.uint8).tobytes())
            metadata = header.pop("__metadata__")
            self._entries = {
                name: _ArrayEntry(
                    metadata[f"{name}.axes"].split(","), list(entry["shape"]), entry["dtype"], entry["data_offsets"]
                )
                for name, entry in header.items()
            }
            self._masked_window_count = int(self._entries["gaps"].shape[0])
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise self._create_format_error() from error

    def read_validity(self, shape: tuple[int, int, int, int]) -> tuple[IntArray, Array]:
        """Return the masked window indices and their validity bits, for values of (window, band, y, x) `shape`."""
        window_count, band_count, height, width = shape
        if not 0 <= self._masked_window_count <= window_count:
            raise self._create_format_error()
        indices = self._read_array("gaps", (self._masked_window_count,), np.dtype(np.int64))
        if ((indices < 0) | (indices >= window_count)).any() or (np.diff(indices) <= 0).any():
            raise self._create_format_error()
        bits_shape = (len(indices), band_count, height, ceil_div(width, 8))
        return indices, self._read_array("gap_bits", bits_shape, np.dtype(np.uint8))

    def expect_array(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        """Raise `LayoutError` unless the next array in the response is `name`, with this `shape` and `dtype`."""
        entry = self._entries.get(name, _ArrayEntry())
        context = f"{self._url}: the response's {name!r}"
        check_axes(context, entry.axes, entry.shape, dict(zip(RAW_AXES[name], shape, strict=True)), _VERSION_HINT)
        stop_offset = self._data_offset + math.prod(shape) * dtype.itemsize
        actual = (entry.dtype_name, entry.data_offsets)
        expected = (_get_dtype_name(dtype), [self._data_offset, stop_offset])
        if actual != expected:
            raise LayoutError(f"{context} has dtype and data offsets {actual}, expected {expected}. {_VERSION_HINT}")
        self._data_offset = stop_offset

    def read_into(self, array: Array) -> None:
        """Fill the contiguous `array` with the next bytes of the response."""
        if array.size:
            self._read_into(array.reshape(-1).view(np.uint8).data)

    def _read_array(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        self.expect_array(name, shape, dtype)
        return self._read_items(shape, dtype)

    def _read_items(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        array = np.empty(shape, dtype)
        self.read_into(array)
        return array

    def _create_format_error(self) -> LayoutError:
        return LayoutError(f"{self._url}: the response is not a geoload batch. {_VERSION_HINT}", path=self._url)
