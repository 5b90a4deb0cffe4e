"""The reader of a saved normalization, which limits the size and depth of its JSON file."""

import json
from typing import Any

from geoload.errors import ArgumentError
from geoload.utils.paths import make_absolute
from geoload.utils.regular_files import reject_special_file
from geoload.utils.types import PathLike

_MAX_FILE_BYTES = 4 << 20
_MAX_DEPTH = 16


def read_normalization_file(path: PathLike) -> dict[str, Any]:
    """Return the JSON object in `path`. Raise `ArgumentError` for any other content."""
    try:
        return _parse_object(_read_bytes(path))
    except (OSError, ValueError) as error:
        raise ArgumentError(
            f"{path}: cannot be read as JSON ({error}). Save `dataset.normalization` there.", path=path
        ) from error


def _read_bytes(path: PathLike) -> bytes:
    absolute_path = make_absolute(path)
    reject_special_file(absolute_path)
    with absolute_path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise ValueError(f"it exceeds the limit of {_MAX_FILE_BYTES >> 20} MiB for a normalization")
    return content


def _parse_object(content: bytes) -> dict[str, Any]:
    depth_message = f"it is nested deeper than the limit of {_MAX_DEPTH} levels"
    try:
        document = json.loads(content)
    except RecursionError:
        raise ValueError(depth_message) from None
    if not isinstance(document, dict):
        raise ValueError(f"its top level is a {type(document).__name__}, and must be an object")
    if _exceeds_max_depth(document):
        raise ValueError(depth_message)
    return document


def _exceeds_max_depth(document: dict[str, Any]) -> bool:
    """Return whether containers are nested too deeply. The search is breadth-first, so it cannot overflow the stack."""
    containers: list[Any] = [document]
    for _ in range(_MAX_DEPTH):
        children: list[Any] = []
        for container in containers:
            children.extend(container.values() if isinstance(container, dict) else container)
        containers = [child for child in children if child and isinstance(child, dict | list)]
    return bool(containers)
