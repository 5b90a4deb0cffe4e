"""The inference of `{scene}`, `{split}` and `{group}` fields from paths, and of the template that matches them all."""

import os
import re
from collections.abc import Iterator

from geoload.catalog.discovery.template import FieldValues

SPLIT_DIRECTORY_PATTERN = re.compile(r"(train(ing)?|val(id|idation)?|test(ing)?|dev|holdout)[0-9_-]*", re.IGNORECASE)
# Splitting at this pattern yields tokens that alternate between words and separators. A field or `*` is a separator.
_SEPARATOR_PATTERN = re.compile(r"([_./ -]+|\{[^}]*\}|\*)")
_FIELD_PATTERN = re.compile(r"(\{[^}]*\})")

type SceneNaming = dict[str, FieldValues]  # The field values of each scene pattern.
type _Column = list[str]  # One path component of each scene pattern.


def iter_scene_namings(scene_patterns: list[str]) -> Iterator[SceneNaming]:
    """Yield the ways to identify each scene by parts of its path, the most likely first."""
    components = [os.path.splitext(pattern)[0].split("/") for pattern in scene_patterns]
    for directory_fields in _list_directory_fields(components):
        for depth in range(1, min(map(len, components)) + 1):
            column = [path_components[-depth] for path_components in components]
            if column in directory_fields.values():
                continue
            for scene_ids in _iter_scene_ids(column):
                field_columns = directory_fields | {"scene": scene_ids}
                rows = list(zip(*field_columns.values(), strict=True))
                if len(set(rows)) == len(rows):
                    field_values = [dict(zip(field_columns, row, strict=True)) for row in rows]
                    yield dict(zip(scene_patterns, field_values, strict=True))


def infer_template(scene_patterns: list[str], naming: SceneNaming | None = None) -> str:
    """Return a template of the paths' common parts, with the fields of `naming`, and `*` for other differences."""
    if naming:
        scene_patterns = [_insert_fields(pattern, naming[pattern]) for pattern in scene_patterns]
    components = [pattern.split("/") for pattern in scene_patterns]
    if len(set(map(len, components))) > 1:
        return "**/" + _merge_names([path_components[-1] for path_components in components])
    return "/".join(_merge_names(list(column)) for column in zip(*components, strict=True))


def _list_directory_fields(components: list[list[str]]) -> list[dict[str, _Column]]:
    """Return the alternatives for the `split` and `group` fields: first without a group, then with one."""
    directories = [path_components[:-1] for path_components in components]
    varying_columns = [list(column) for column in zip(*directories, strict=False) if len(set(column)) > 1]
    fields = {}
    for column in varying_columns:
        if all(map(SPLIT_DIRECTORY_PATTERN.fullmatch, column)):
            fields["split"] = column
            break
    for column in varying_columns:
        if column != fields.get("split") and "{" not in "".join(column):
            return [fields, fields | {"group": column}]
    return [fields]


def _iter_scene_ids(column: _Column) -> Iterator[_Column]:
    """Yield the candidates for the scene ids within one path component."""
    token_lists = [_SEPARATOR_PATTERN.split(name) for name in column]
    for span in _list_token_spans(token_lists):
        scene_ids = ["".join(tokens[span]).strip("_.- ") for tokens in token_lists]
        if all(scene_id and not re.search("[{*]", scene_id) for scene_id in scene_ids):
            yield scene_ids


def _list_token_spans(token_lists: list[list[str]]) -> list[slice]:
    """Return the spans of tokens that may be the scene id."""
    if len(token_lists) == 1:  # With one scene, any run of words may be its id.
        token_count = len(token_lists[0])
        return [slice(start, stop) for start in range(0, token_count, 2) for stop in range(token_count, start, -2)]
    if all(tokens == token_lists[0] for tokens in token_lists):
        return []
    start = _count_common_prefix(token_lists)
    suffix_length = _count_common_prefix([tokens[::-1] for tokens in token_lists])
    stop = -suffix_length if suffix_length else None
    return [slice(None), slice(None, stop), slice(start, None), slice(start, stop)]


def _insert_fields(pattern: str, field_values: FieldValues) -> str:
    """Replace the scene id wherever it is whole words, and each other value where it first is a whole component."""
    for name, value in field_values.items():
        delimiters = "_./ {}-" if name == "scene" else "/"
        max_count = 0 if name == "scene" else 1  # 0 means no limit.
        value_pattern = rf"(?<![^{delimiters}]){re.escape(value)}(?![^{delimiters}])"
        pattern = re.sub(value_pattern, f"{{{name}}}", pattern, count=max_count)
    return pattern


def _merge_names(names: list[str]) -> str:
    """Return a pattern that matches all `names`, with `*` in place of the words in which they differ."""
    if len(set(names)) == 1:
        return names[0]
    # If all have the same fields, the text between the fields is merged separately, which preserves them.
    part_lists = [_FIELD_PATTERN.split(name) for name in names]
    field_sequences = {tuple(parts[1::2]) for parts in part_lists}
    if len(part_lists[0]) > 1 and len(field_sequences) == 1:
        return "".join(_merge_names(list(column)) for column in zip(*part_lists, strict=True))
    token_lists = [_SEPARATOR_PATTERN.split(name) for name in names]
    prefix_length = _count_common_prefix(token_lists)
    suffix_length = _count_common_prefix([tokens[prefix_length:][::-1] for tokens in token_lists])
    first_tokens = token_lists[0]
    return "".join([*first_tokens[:prefix_length], "*", *first_tokens[len(first_tokens) - suffix_length :]])


def _count_common_prefix(token_lists: list[list[str]]) -> int:
    """Return the number of leading tokens that all lists have in common."""
    for index, column in enumerate(zip(*token_lists, strict=False)):
        if len(set(column)) > 1:
            return index
    return min(map(len, token_lists))
