"""Parsing the directories of a TIFF without GDAL, to detect truncation and to recognize files with equal headers."""

import struct
from dataclasses import dataclass
from typing import Literal

import numpy as np

from geoload.formats.byte_reader import BUFFER_BYTES, ByteReader
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Array

# The byte order, tag, field type, value count and value bytes of a directory entry. A NamedTuple is slower to create.
type TiffTag = tuple[str, int, int, int, bytes]

_IMAGE_WIDTH = 256
_IMAGE_LENGTH = 257
_BITS_PER_SAMPLE = 258
_COMPRESSION = 259
_STRIP_OFFSETS = 273
_SAMPLES_PER_PIXEL = 277
_ROWS_PER_STRIP = 278
_STRIP_BYTE_COUNTS = 279
_PLANAR_CONFIGURATION = 284
_PAGE_NUMBER = 297
_TILE_OFFSETS = 324
_TILE_BYTE_COUNTS = 325
_MODEL_TIE_POINT = 33922

_NO_COMPRESSION = 1
_PIXEL_INTERLEAVED = 1
_DOUBLE_TYPE = 12
_ITEM_BYTES_BY_TYPE = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8), start=1))
_BIGTIFF_SIGNATURES = (b"II+\0", b"MM\0+")

_BYTE_COUNTS_TAG_BY_OFFSETS_TAG = {_STRIP_OFFSETS: _STRIP_BYTE_COUNTS, _TILE_OFFSETS: _TILE_BYTE_COUNTS}
_BLOCK_LOCATION_TAGS = {_STRIP_OFFSETS, _STRIP_BYTE_COUNTS, _TILE_OFFSETS, _TILE_BYTE_COUNTS}
_BLOCK_TAGS = {_ROWS_PER_STRIP, *_BLOCK_LOCATION_TAGS}
_STRIP_LAYOUT_DEFAULTS = {
    _IMAGE_WIDTH: 0,
    _IMAGE_LENGTH: 0,
    _BITS_PER_SAMPLE: 1,
    _COMPRESSION: _NO_COMPRESSION,
    _SAMPLES_PER_PIXEL: 1,
    _ROWS_PER_STRIP: 2**32 - 1,
    _PLANAR_CONFIGURATION: _PIXEL_INTERLEAVED,
}

# A tie point is six doubles: column, row and depth, and then x, y and z.
_SINGLE_TIE_POINT = (_MODEL_TIE_POINT, _DOUBLE_TYPE, 6)
_TIE_POINT_XY_START = 24
_TIE_POINT_XY_STOP = 40


@dataclass
class TiffLayout:
    """What the directories of a TIFF declare.

    Attributes:
        file_size: The size of the file in bytes.
        rows_per_strip: The strip height of the first directory, or 0. GDAL reports a tall 8-bit strip as blocks of one
            row, so only this gives the true height.
        tags: All tags, without the block locations and without `origin`. None if they were not collected.
        origin: The x and y of the file's single tie point, or an empty tuple.
    """

    file_size: int
    rows_per_strip: int = 0
    tags: list[TiffTag] | None = None
    origin: tuple[float, ...] = ()

    @property
    def has_page_numbers(self) -> bool:
        return any(tag == _PAGE_NUMBER for _, tag, *_ in self.tags or ())


def read_tiff_layout(reader: ByteReader, leading_bytes: bytes, collect_tags: bool) -> TiffLayout:
    """Return the layout of a TIFF. Raise `SourceError` if a directory, a tag value or a block lies beyond its end."""
    return _DirectoryParser(reader, leading_bytes, collect_tags).parse_directories()


class _DirectoryParser:
    """A single-use parser of the chain of image file directories of one TIFF or BigTIFF."""

    def __init__(self, reader: ByteReader, leading_bytes: bytes, collect_tags: bool) -> None:
        self._reader = reader
        self._layout = TiffLayout(reader.file_size, tags=[] if collect_tags else None)
        self._byte_order = "<" if leading_bytes.startswith(b"II") else ">"
        is_bigtiff = leading_bytes.startswith(_BIGTIFF_SIGNATURES)
        offset_code = "Q" if is_bigtiff else "I"
        self._offset_struct = struct.Struct(self._byte_order + offset_code)
        self._entry_count_struct = struct.Struct(self._byte_order + ("Q" if is_bigtiff else "H"))
        self._entry_struct = struct.Struct(f"{self._byte_order}HH{offset_code}{self._offset_struct.size}s")

    def parse_directories(self) -> TiffLayout:
        # The offset of the first directory is at byte 4 of a TIFF, and at byte 8 of a BigTIFF.
        directory_offset = self._read_integer(self._offset_struct, self._offset_struct.size)
        visited_offsets: set[int] = set()
        while directory_offset and directory_offset not in visited_offsets:
            entries_offset = directory_offset + self._entry_count_struct.size
            entries_length = self._read_integer(self._entry_count_struct, directory_offset) * self._entry_struct.size
            entries = self._reader.read(entries_offset, entries_length)
            block_tags = self._parse_entries(entries)
            self._check_blocks(entries, block_tags)
            if not visited_offsets and _ROWS_PER_STRIP in block_tags:
                self._layout.rows_per_strip = int(block_tags[_ROWS_PER_STRIP].max(initial=0))
            visited_offsets.add(directory_offset)
            directory_offset = self._read_integer(self._offset_struct, entries_offset + entries_length)
            if directory_offset == self._reader.file_size:
                break  # Some writers end the chain with the offset at which they would append a directory.
        return self._layout

    def _parse_entries(self, entries: bytes) -> dict[int, Array]:
        """Check and collect the entries of one directory, and return the values of its `_BLOCK_TAGS`."""
        layout = self._layout
        block_tags: dict[int, Array] = {}
        for tag, field_type, count, content in self._entry_struct.iter_unpack(entries):
            item_bytes = _ITEM_BYTES_BY_TYPE.get(field_type, 0)
            value_bytes = item_bytes * count
            is_block_tag = tag in _BLOCK_TAGS
            if value_bytes > len(content):  # The entry holds the offset of the value, not the value.
                (value_offset,) = self._offset_struct.unpack(content)
                self._reader.require_size(value_offset + value_bytes)
                if not is_block_tag and value_bytes > BUFFER_BYTES:
                    layout.tags = None
                if is_block_tag or layout.tags is not None:
                    content = self._reader.read(value_offset, value_bytes)
            if layout.tags is not None and tag not in _BLOCK_LOCATION_TAGS:
                if (tag, field_type, count) == _SINGLE_TIE_POINT and not layout.origin:
                    layout.origin = struct.unpack_from(f"{self._byte_order}2d", content, _TIE_POINT_XY_START)
                    content = content[:_TIE_POINT_XY_START] + content[_TIE_POINT_XY_STOP:]
                layout.tags.append((self._byte_order, tag, field_type, count, content))
            if is_block_tag and item_bytes:
                block_tags[tag] = np.frombuffer(content, f"{self._byte_order}u{item_bytes}", count).astype(np.uint64)
        return block_tags

    def _check_blocks(self, entries: bytes, block_tags: dict[int, Array]) -> None:
        """Raise `SourceError` if a strip or tile of one directory ends beyond the end of the file."""
        for offsets_tag, byte_counts_tag in _BYTE_COUNTS_TAG_BY_OFFSETS_TAG.items():
            offsets = block_tags.get(offsets_tag)
            byte_counts = block_tags.get(byte_counts_tag)
            if offsets is None or byte_counts is None or len(offsets) != len(byte_counts):
                continue
            end_offset = int((offsets + byte_counts).max(initial=0))
            if end_offset > self._reader.file_size and offsets_tag == _STRIP_OFFSETS:
                end_offset = int((offsets + self._clip_strip_byte_counts(entries, byte_counts)).max())
            self._reader.require_size(end_offset)

    def _clip_strip_byte_counts(self, entries: bytes, byte_counts: Array) -> Array:
        """Return the bytes that GDAL reads of each strip. Of an uncompressed one, it reads only the image's rows."""
        tags = self._read_strip_layout(entries)
        height = tags[_IMAGE_LENGTH]
        rows_per_strip = tags[_ROWS_PER_STRIP]
        if tags[_COMPRESSION] != _NO_COMPRESSION or not height or not rows_per_strip:
            return byte_counts
        samples_per_row = tags[_IMAGE_WIDTH]
        if tags[_PLANAR_CONFIGURATION] == _PIXEL_INTERLEAVED:
            samples_per_row *= tags[_SAMPLES_PER_PIXEL]
        row_bytes = ceil_div(samples_per_row * tags[_BITS_PER_SAMPLE], 8)
        strips_per_plane = ceil_div(height, rows_per_strip)
        last_strip_bytes = (height - (strips_per_plane - 1) * rows_per_strip) * row_bytes
        clipped_counts = byte_counts.copy()
        last_strip_counts = clipped_counts[strips_per_plane - 1 :: strips_per_plane]
        np.minimum(last_strip_counts, min(last_strip_bytes, self._reader.file_size), out=last_strip_counts)
        return clipped_counts

    def _read_strip_layout(self, entries: bytes) -> dict[int, int]:
        """Return the first value of each tag in `_STRIP_LAYOUT_DEFAULTS`, or else its default."""
        tags = dict(_STRIP_LAYOUT_DEFAULTS)
        byte_order: Literal["little", "big"] = "little" if self._byte_order == "<" else "big"
        for tag, field_type, count, content in self._entry_struct.iter_unpack(entries):
            item_bytes = _ITEM_BYTES_BY_TYPE.get(field_type, 0)
            if tag in tags and item_bytes and count:
                if item_bytes * count > len(content):
                    (value_offset,) = self._offset_struct.unpack(content)
                    content = self._reader.read(value_offset, item_bytes)
                tags[tag] = int.from_bytes(content[:item_bytes], byte_order)
        return tags

    def _read_integer(self, integer_struct: struct.Struct, offset: int) -> int:
        (value,) = integer_struct.unpack(self._reader.read(offset, integer_struct.size))
        return int(value)
