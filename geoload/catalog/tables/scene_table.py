"""The `scenes` table: delimited text with one row for each scene."""

import os
from dataclasses import dataclass, field

from geoload.catalog.tables.decimals import replace_decimal_commas
from geoload.catalog.tables.delimited import read_delimited_text
from geoload.errors import SourceError
from geoload.filesystems.urls import is_url, redact_url
from geoload.formats.suffixes import RASTER_SUFFIXES

_VERBATIM_COLUMNS = ("label", "split", "group")  # Any other column may contain paths.


@dataclass(frozen=True)
class SceneTable:
    """The cells of a `scenes` table. Column names are normalized by `normalize_column_name`."""

    path: str
    columns: list[str]
    rows: dict[str, dict[str, str]]  # The cells, by scene id and then by column.
    line_by_scene: dict[str, int]
    _numeric_columns: dict[str, dict[str, str]] = field(default_factory=dict, compare=False, repr=False)

    def format_row_location(self, scene_id: str) -> str:
        """Return the path and the line number of a scene's row, for messages."""
        return f"{self.path}, line {self.line_by_scene[scene_id]}"

    def get_number_text(self, scene_id: str, column: str) -> str:
        """Return a cell of a numeric column, with a decimal point instead of a decimal comma."""
        if column not in self._numeric_columns:
            scene_ids = list(self.rows)

            def describe_cell(index: int) -> str:
                return f"{self.format_row_location(scene_ids[index])}: {column}"

            cells = replace_decimal_commas([row[column] for row in self.rows.values()], describe_cell, self.path)
            self._numeric_columns[column] = dict(zip(scene_ids, cells, strict=True))
        return self._numeric_columns[column][scene_id]


def read_scene_table(address: str) -> SceneTable:
    """Read the table at a path or URL. Raise `SourceError` unless each row has a unique `scene`."""
    document = read_delimited_text(address)
    path = document.path
    header = document.find_header(lambda keys: "scene" in keys)
    if header is None:
        raise SourceError(f"{path}: has no column called `scene`. Give the column of scene ids that header.", path=path)
    rows: dict[str, dict[str, str]] = {}
    line_by_scene: dict[str, int] = {}
    has_backslashes = "\\" in document.text
    for line, row in document.iterate_records(header):
        if has_backslashes:
            row = {key: cell if key in _VERBATIM_COLUMNS else cell.replace("\\", "/") for key, cell in row.items()}
        scene_id = _parse_scene_id(row["scene"])
        if not is_url(row["scene"]):
            row["scene"] = scene_id
        if not scene_id:
            raise SourceError(f"{path}, line {line}: has no scene id. Add one, or delete the row.", path=path)
        if scene_id in rows:
            raise SourceError(
                f"{path}, line {line}: scene {scene_id!r} is also on line {line_by_scene[scene_id]}. Keep one row for "
                "each scene, and join several labels with `;`.",
                path=path,
            )
        rows[scene_id] = row
        line_by_scene[scene_id] = line
    if not rows:
        raise SourceError(f"{path}: has no rows below its header. Add one for each scene.", path=path)
    return SceneTable(path, [key for key in header.keys if key], rows, line_by_scene)


def _parse_scene_id(cell: str) -> str:
    """Return a cell of the `scene` column without a raster suffix, and without the credentials of a URL."""
    scene_id = redact_url(cell)
    stem, suffix = os.path.splitext(scene_id)
    return stem if suffix.lower() in RASTER_SUFFIXES else scene_id
