"""Extraction of the names of scenes in a split list, which may have title rows, a header and other columns."""

import difflib
import re
from collections.abc import Callable

from geoload.catalog.tables.column_names import normalize_column_name
from geoload.catalog.tables.delimited import MAX_TITLE_ROWS, DelimitedText, Row
from geoload.errors import ConfigError

type FindScenes = Callable[[str], set[int]]  # It returns the indices of the scenes that a name matches.

_NAME_COLUMN = re.compile(r"(scene|file|image|patch|chip|tile|sample)s?(_?(id|name|path))?|id|name|path")
_INDEX_COLUMN_KEYS = ("", "unnamed:_0", "index")  # As pandas and R write the header of row numbers.
_QUOTED_CELL = re.compile(r'"[^"]*"')
_SAMPLE_ROW_COUNT = 1000
_MAX_COMPARED_IDS = 10_000
_MIN_TYPO_SIMILARITY = 0.75


def extract_names(document: DelimitedText, ids: list[str], find_scenes: FindScenes) -> list[tuple[int, str]]:
    """Return the line number and the name of each listed scene. A name may match no scene."""
    rows = list(document.iterate_rows(_detect_delimiter(document)))
    header_index = _find_header_index(rows, find_scenes)
    if header_index is None:
        rows = rows[_count_title_rows(rows, ids, find_scenes) :]
        candidates = _list_unnamed_candidates(rows[:_SAMPLE_ROW_COUNT])
    else:
        header = rows[header_index]
        rows = [row for row in rows[header_index + 1 :] if row.cells != header.cells]
        candidates = _list_header_candidates(header, rows[:_SAMPLE_ROW_COUNT], find_scenes)
    column_index = _select_column(rows[:_SAMPLE_ROW_COUNT], candidates, find_scenes, document.path)
    return [(row.line, row.get_cell(column_index)) for row in rows]


def _detect_delimiter(document: DelimitedText) -> str:
    """Return the first delimiter of the last line that has one, since a title may contain any punctuation."""
    pattern = re.compile(f"[{re.escape(document.delimiters)}]")
    for line in reversed(document.text.splitlines()):
        match = pattern.search(_QUOTED_CELL.sub("", line.rstrip()))
        if match:
            return match.group()
    return document.delimiters[0]


def _has_scene(row: Row, find_scenes: FindScenes) -> bool:
    return any(find_scenes(cell) for cell in row.cells)


def _find_header_index(rows: list[Row], find_scenes: FindScenes) -> int | None:
    """Return the index of the last row that is a header, among those above the first scene."""
    header_index = None
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        keys = [normalize_column_name(cell) for cell in row.cells]
        following_cell = rows[index + 1].cells[0] if index + 1 < len(rows) else ""
        if index == 0 and keys[0] in _INDEX_COLUMN_KEYS and len(keys) > 1 and following_cell:
            header_index = index  # In `,0`, the 0 is a column's name even if a scene has that id.
        elif _has_scene(row, find_scenes):
            break
        elif any(map(_NAME_COLUMN.fullmatch, keys)):
            header_index = index
        elif index == 0 and keys == ["0"] and not following_cell.isdigit():
            header_index = index  # pandas writes this for a column without a name.
    return header_index


def _count_title_rows(rows: list[Row], ids: list[str], find_scenes: FindScenes) -> int:
    """Return the number of leading rows of a list without a header that cannot be a mistyped scene."""
    first_index = next((index for index, row in enumerate(rows[:MAX_TITLE_ROWS]) if _has_scene(row, find_scenes)), 0)
    if first_index == 0:
        return 0
    scene_rows = rows[first_index : first_index + _SAMPLE_ROW_COUNT]
    has_spaced_cells = any(" " in cell and find_scenes(cell) for row in scene_rows for cell in row.cells)
    has_spaced_names = has_spaced_cells or any(" " in scene_id for scene_id in ids)
    compared_ids = [scene_id.casefold() for scene_id in ids[:_MAX_COMPARED_IDS]]
    for index, row in enumerate(rows[:first_index]):
        text = next(cell for cell in row.cells if cell)
        words = text.split()
        is_prose = len(words) > 1 and not has_spaced_names
        if not is_prose and not text.startswith("# "):
            return index
        if any(find_scenes(word) for word in words if not word.isdigit()):
            return index
        if difflib.get_close_matches("".join(words).casefold(), compared_ids, 1, _MIN_TYPO_SIMILARITY):
            return index
    return first_index


def _list_unnamed_candidates(rows: list[Row]) -> list[int]:
    """Return the first column that is not empty, and also the next one if the first may hold row numbers."""
    first_index = min((row.cells.index(next(filter(None, row.cells))) for row in rows), default=0)
    if all(row.get_cell(first_index).isdigit() for row in rows):
        return [first_index, first_index + 1]
    return [first_index]


def _list_header_candidates(header: Row, rows: list[Row], find_scenes: FindScenes) -> list[int]:
    """Return the one column that `header` names as holding scenes, or else the columns that may hold them."""
    keys = [normalize_column_name(cell) for cell in header.cells]
    if keys == ["", "0"]:
        return [1]
    named_indices = [index for index, key in enumerate(keys) if _NAME_COLUMN.fullmatch(key)]
    named_indices.sort(key=lambda index: keys[index] != "scene")
    scene_indices = [index for index in named_indices if any(find_scenes(row.get_cell(index)) for row in rows)]
    if scene_indices:
        first_index = scene_indices[0]
        may_be_row_numbers = keys[first_index] != "scene" and all(row.get_cell(first_index).isdigit() for row in rows)
        return scene_indices[:2] if may_be_row_numbers else [first_index]
    if keys[0] in _INDEX_COLUMN_KEYS and "scene" not in keys:
        return _list_unnamed_candidates(rows)
    return named_indices[:1] or [0]


def _select_column(rows: list[Row], candidates: list[int], find_scenes: FindScenes, path: str) -> int:
    """Return which of one or two candidate columns holds the scenes. Raise `ConfigError` if both could."""
    if len(candidates) == 1:
        return candidates[0]
    first_index, second_index = candidates
    first_matches = [find_scenes(row.get_cell(first_index)) for row in rows]
    second_matches = [find_scenes(row.get_cell(second_index)) for row in rows]
    second_scenes = {min(scenes) for scenes in second_matches if scenes}
    if not second_scenes or first_matches == second_matches:
        return first_index
    if not any(first_matches):
        return second_index
    if len(second_scenes) < sum(map(bool, second_matches)):  # Its values repeat, as labels do.
        return first_index
    raise ConfigError(
        f"{path}, line {rows[0].line}: columns {first_index + 1} and {second_index + 1} both hold scene ids, and the "
        "former may be row numbers. Add a header that calls the column of scene ids `scene`.",
        path=path,
    )
