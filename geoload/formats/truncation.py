"""Detecting truncated rasters from their headers.

GDAL opens a truncated file without an error, and silently drops the nodata tag, band names or mask that were in the
missing part.
"""

import struct

from geoload.errors import SourceError
from geoload.filesystems.urls import is_url
from geoload.formats.byte_reader import ByteReader, LocalByteReader, RemoteByteReader
from geoload.formats.suffixes import JPEG_2000, RASTER_FORMAT_NAMES, SIGNATURE_BYTES, TIFF, detect_raster_format
from geoload.formats.tiff_layout import TiffLayout, read_tiff_layout

_JP2_BOX_HEADER = struct.Struct(">I4s")  # The length and the type of a box.
_JP2_EXTENDED_LENGTH = 1  # The actual length follows the box header, in 8 bytes.
_JP2_LENGTH_TO_END = 0  # The box extends to the end of the file.
_JP2_CODESTREAM_TYPE = b"jp2c"
_JP2_END_MARKER = b"\xff\xd9"


def check_raster_complete(address: str) -> TiffLayout:
    """Raise `SourceError` unless a file has a supported raster format and contains all that its header refers to.

    For a format other than TIFF, the result holds only the file's size.
    """
    if is_url(address):
        return _check_structure(RemoteByteReader(address), collect_tags=False)
    try:
        with open(address, "rb", buffering=0) as file:  # noqa: PTH123
            return _check_structure(LocalByteReader(address, file), collect_tags=True)
    except OSError as error:
        raise SourceError(
            f"{address}: cannot be read ({error.strerror}). Make it readable, or exclude it from the source.",
            path=address,
        ) from error


def _check_structure(reader: ByteReader, collect_tags: bool) -> TiffLayout:
    leading_bytes = reader.read(0, min(reader.file_size, SIGNATURE_BYTES))
    file_format = detect_raster_format(leading_bytes)
    if file_format is None:
        description = f"starts with {leading_bytes[:4]!r}" if leading_bytes else "is empty"
        raise SourceError(
            f"{reader.path}: is not a {RASTER_FORMAT_NAMES} file (it {description}). Download it again, exclude it "
            "from the source, or convert another raster format with `gdal_translate -of GTiff`.",
            path=reader.path,
        )
    if file_format is TIFF:
        return read_tiff_layout(reader, leading_bytes, collect_tags)
    if file_format is JPEG_2000:
        _check_jp2_boxes(reader)
    return TiffLayout(reader.file_size)


def _check_jp2_boxes(reader: ByteReader) -> None:
    """Raise `SourceError` unless all boxes of a JPEG 2000 file are complete, and one holds a codestream."""
    offset = 0
    has_codestream = False
    while offset < reader.file_size or not has_codestream:
        length, box_type = _JP2_BOX_HEADER.unpack(reader.read(offset, _JP2_BOX_HEADER.size))
        if length == _JP2_EXTENDED_LENGTH:
            length = int.from_bytes(reader.read(offset + _JP2_BOX_HEADER.size, 8))
        elif length == _JP2_LENGTH_TO_END:
            length = reader.file_size - offset
        offset += max(length, _JP2_BOX_HEADER.size)
        reader.require_size(offset)
        if box_type == _JP2_CODESTREAM_TYPE:
            has_codestream = True
            # A length of `_JP2_LENGTH_TO_END` fits any file size, so only the end marker reveals truncation.
            if reader.read(offset - len(_JP2_END_MARKER), len(_JP2_END_MARKER)) != _JP2_END_MARKER:
                reader.require_size(reader.file_size + len(_JP2_END_MARKER))
