"""Checking what GDAL does not check in a shapefile: its length, its records and the encoding of its attributes."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoload.errors import AmbiguousSourceError, SourceError
from geoload.utils.types import Array, IntArray

BYTE_ENCODING = "ISO-8859-1"  # It maps each byte to one character. pyogrio uses it where GDAL finds no declaration.
_WORD_BYTES = 2  # The unit of all lengths in a shapefile.
_FILE_LENGTH_OFFSET = 24
_INDEX_HEADER_BYTES = 100
_MAX_EMPTY_RECORD_BYTES = 76  # The size of a polygon record with Z and M ranges and no vertex.
# GDAL does not recognize these contents of a .cpg file.
_CODE_PAGE_DECLARATION = re.compile(r"(?:ANSI |OEM )?(?P<code_page>125[0-8]|437|85[02]|866|65001)")
_UTF8_SEQUENCE = re.compile("[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")


@dataclass(frozen=True)
class AttributeDecoder:
    """Decodes the text of a shapefile that pyogrio has read with `BYTE_ENCODING`."""

    path: str
    encoding: str

    def decode_name(self, name: str) -> str:
        return name.encode(BYTE_ENCODING).decode(self.encoding, "replace")

    def decode_values(self, values: Array) -> Array:
        if values.dtype != object:
            return values
        decoded_values = {value: self._decode_value(value) for value in dict.fromkeys(values) if value is not None}
        return np.array([decoded_values.get(value) for value in values], object)

    def _decode_value(self, value: str) -> str:
        content = value.encode(BYTE_ENCODING)
        try:
            return content.decode(self.encoding)
        except UnicodeError as error:
            raise _create_encoding_error(self.path, f"the value {content!r} is not {self.encoding}") from error


def create_decoder(path: str, gdal_encoding: str, layer_encoding: str | None) -> AttributeDecoder | None:
    """Return the decoder for a shapefile's text, or None if GDAL decodes it.

    The encoding is that of the .cpg file, else `layer_encoding`, else that of the .dbf header, else UTF-8.
    `gdal_encoding` is what pyogrio reports for the file.
    """
    declaration = _read_encoding_declaration(path)
    if gdal_encoding != BYTE_ENCODING and (declaration or not layer_encoding):
        return None
    code_page_match = _CODE_PAGE_DECLARATION.fullmatch(declaration)
    if code_page_match:
        return AttributeDecoder(path, f"cp{code_page_match['code_page']}")
    return AttributeDecoder(path, layer_encoding or "UTF-8")


def check_header_encoding(path: str, values: Array) -> None:
    """Reject `values` that GDAL decoded by the .dbf header, if they are UTF-8 text in which a letter became two."""
    if values.dtype != object or _read_encoding_declaration(path):
        return
    suspect_value = next((value for value in dict.fromkeys(values) if value and _UTF8_SEQUENCE.search(value)), None)
    if suspect_value is not None:
        raise _create_encoding_error(path, f"the value {suspect_value!r} looks like UTF-8 that is declared as Latin-1")


def check_shapefile_complete(path: str, null_record_indices: IntArray) -> None:
    """Reject a truncated file or a corrupt record, both of which GDAL reads as features without a geometry."""
    with Path(path).open("rb") as file:
        file.seek(_FILE_LENGTH_OFFSET)
        declared_size = _WORD_BYTES * int.from_bytes(file.read(4))
        if declared_size > file.seek(0, os.SEEK_END):
            raise SourceError(f"{path}: is truncated. Download or copy it again.", path=path)
    index_path = _find_sidecar(path, ".shx") if len(null_record_indices) else None
    if index_path is None:
        return
    # Each entry of the index is the offset of a record and then its size.
    record_sizes = _WORD_BYTES * np.fromfile(index_path, ">i4", offset=_INDEX_HEADER_BYTES)[1::2]
    corrupt_indices = null_record_indices[record_sizes[null_record_indices] > _MAX_EMPTY_RECORD_BYTES]
    if len(corrupt_indices):
        raise SourceError(
            f"{path}: the geometry of feature {corrupt_indices[0] + 1:,} is corrupt. Download or export it again.",
            path=path,
        )


def _find_sidecar(path: str, suffix: str) -> Path | None:
    candidates = Path(path).with_suffix(suffix), Path(path).with_suffix(suffix.upper())
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _read_encoding_declaration(path: str) -> str:
    declaration_path = _find_sidecar(path, ".cpg")
    return declaration_path.read_text(BYTE_ENCODING).strip() if declaration_path else ""


def _create_encoding_error(path: str, cause: str) -> AmbiguousSourceError:
    return AmbiguousSourceError(
        f"{path}: {cause}. Name the encoding of its attributes in a .cpg file, or with the layer's `encoding`, as in "
        "`encoding: cp1252` or `encoding: utf-8`.",
        ("encoding",),
        path=path,
    )
