"""The parser of delimited text: the `scenes` table, split lists and points files."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from geoload.catalog.paths import read_document
from geoload.catalog.tables.column_names import normalize_column_name
from geoload.errors import SourceError
from geoload.filesystems.urls import redact_url
from geoload.utils.text import normalize_unicode

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 50
_DELIMITER_DECLARATION = re.compile(r'"?sep=([^\w\r\n"])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_BINARY_FORMATS = {
    b"PK\x03\x04": "an .xlsx or .ods workbook, or a zip archive",
    b"\xd0\xcf\x11\xe0": "an .xls workbook",
    b"PAR1\x15": "a Parquet file",
    b"\x1f\x8b": "a gzip archive",
}


class Row(NamedTuple):
    """The cells of one row, and the number of the line on which it ends."""

    line: int
    cells: list[str]

    def get_cell(self, column_index: int) -> str:
        """Return the cell at `column_index`, or an empty string if the row ends before it."""
        return self.cells[column_index] if column_index < len(self.cells) else ""


@dataclass(frozen=True)
class TableHeader:
    """The row that names the columns, and the delimiter that splits it."""

    line: int
    delimiter: str
    keys: list[str]  # One for each cell, normalized by `normalize_column_name`. An unnamed column has an empty key.


@dataclass(frozen=True)
class DelimitedText:
    """The decoded text of a table, whose header and delimiter are not known yet."""

    path: str
    text: str
    delimiters: str  # The one that a `sep=` line declares, or else all that are supported.

    def iterate_rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        """Yield the rows that have a non-empty cell, without the whitespace around each cell."""
        stream = io.StringIO(self.text, newline="")
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            for raw_cells in reader:
                cells = [cell.strip() for cell in raw_cells]
                if any(cells):
                    yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise SourceError(
                f"{self.path}, line {reader.line_num}: cannot be read as CSV ({error}). Check its quotes, or save it "
                "as 'CSV UTF-8'.",
                path=self.path,
            ) from error

    def find_header(self, is_header: Callable[[list[str]], bool]) -> TableHeader | None:
        """Return the first row whose column keys satisfy `is_header`, split by the delimiter that gives most cells."""
        candidates = []
        for delimiter in self.delimiters:
            for row in islice(self.iterate_rows(delimiter, strict=False), MAX_TITLE_ROWS):
                keys = [normalize_column_name(cell) for cell in row.cells]
                if is_header(keys):
                    candidates.append(TableHeader(row.line, delimiter, keys))
                    break
        return max(candidates, key=lambda header: len(header.keys), default=None)

    def iterate_records(self, header: TableHeader) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield the line number and the cells by column key of each row below `header`, except repeated headers."""
        column_indices: dict[str, int] = {}
        for index, key in enumerate(header.keys):
            if key and column_indices.setdefault(key, index) != index:
                raise SourceError(f"{self.path}: has two columns called {key!r}. Rename one.", path=self.path)
        column_count = max(column_indices.values()) + 1
        for row in self.iterate_rows(header.delimiter):
            if row.line <= header.line or _is_repeated_header(row, column_indices):
                continue
            if any(row.cells[column_count:]):
                raise SourceError(
                    f"{self.path}, line {row.line}: has more cells than the header. Put a cell that contains "
                    f"{header.delimiter!r} in quotes.",
                    path=self.path,
                )
            yield row.line, {key: row.get_cell(index) for key, index in column_indices.items()}


def read_delimited_text(address: str) -> DelimitedText:
    """Read a UTF-8 file from a path or URL."""
    path = redact_url(address)
    content = read_document(address)
    try:
        text = normalize_unicode(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise _create_format_error(path, content, error.start) from error
    if "\0" in text:
        raise _create_format_error(path, content, content.index(0))
    declaration = _DELIMITER_DECLARATION.match(text)
    if declaration is None:
        return DelimitedText(path, text, DELIMITERS)
    # The declaration's line break remains, so that line numbers match the file's.
    return DelimitedText(path, text[declaration.end() :], declaration[1])


def _is_repeated_header(row: Row, column_indices: dict[str, int]) -> bool:
    return all(normalize_column_name(row.get_cell(index)) == key for key, index in column_indices.items())


def _create_format_error(path: str, content: bytes, invalid_offset: int) -> SourceError:
    for signature, description in _BINARY_FORMATS.items():
        if content.startswith(signature):
            return SourceError(
                f"{path}: is {description}, and only delimited text is read. Save it as 'CSV UTF-8'.", path=path
            )
    line = content.count(b"\n", 0, invalid_offset) + 1
    cause = "has a NUL byte, as UTF-16 text does" if content[invalid_offset] == 0 else "the encoding is not UTF-8"
    return SourceError(f"{path}, line {line}: {cause}. Save it as 'CSV UTF-8'.", path=path)
