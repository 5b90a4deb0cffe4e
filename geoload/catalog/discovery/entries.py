"""File entries: the scene, band, date and label of each discovered file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from geoload.catalog.paths import find_common_directory, get_relative_path
from geoload.errors import SourceError
from geoload.filesystems.urls import redact_url
from geoload.utils.text import normalize_unicode

type SceneFields = Mapping[str, Mapping[str, str]]  # The value of each field or column, by scene id and then by name.


@dataclass(frozen=True, kw_only=True)
class FileEntry:
    """What is known about a file from its path or its STAC item, before it is opened.

    A file that several scenes use has one entry for each of them.
    """

    address: str = field(repr=False)  # The path or URL. It may contain credentials.
    scene_id: str | None = None  # None if the file is joined to scenes by its footprint.
    band_file_key: str | None = None  # The value of `{band}`, or the name that selects the STAC asset.
    time: float | None = None  # In POSIX seconds.
    label: str | None = None
    group_key: str = ""  # It is equal for the band files of one acquisition that has no `scene_id`.
    id_fields: Mapping[str, str] = field(default_factory=dict)  # The `{split}`, `{group}` and `{scene}` of the path.
    is_optional: bool = False  # Whether the file may be absent.
    stac_bands: Sequence[dict[str, Any]] = ()  # Each band may have a name, scale, offset and nodata.
    stac_properties: dict[str, Any] = field(default_factory=dict)
    named_directory: str = ""  # The directory that the pattern names, or the parent of a file that is named directly.
    id_directory: str | None = None  # If `scene_id` is a relative path, the directory that it starts from.


def assign_scene_ids(entries: list[FileEntry], source_name: str) -> list[FileEntry]:
    """Return the first layer's `entries` with scene ids, if their pattern has no `{scene}`.

    With `{band}` or `{time}`, all files form the one scene `source_name`. Otherwise each file is a scene, whose id is
    its path below the common directory, without the suffix.
    """
    if not entries or entries[0].scene_id is not None:
        return entries
    if entries[0].band_file_key is not None or entries[0].time is not None:
        return [replace(entry, scene_id=source_name) for entry in entries]
    paths = [redact_url(entry.address) for entry in entries]
    directory = find_common_directory([path.rpartition("/")[0] for path in paths])
    entry_by_scene: dict[str, FileEntry] = {}
    for entry, path in zip(entries, paths, strict=True):
        scene_id, _ = os.path.splitext(convert_path_to_id(path, directory))
        if scene_id in entry_by_scene:
            conflicting_path = redact_url(entry_by_scene[scene_id].address)
            raise SourceError(
                f"{path}: would have the scene id {scene_id!r}, as {conflicting_path} has. Rename one of them.",
                path=path,
            )
        entry_by_scene[scene_id] = replace(entry, scene_id=scene_id, id_directory=directory)
    return list(entry_by_scene.values())


def convert_path_to_id(path: str, directory: str) -> str:
    """Return `path` relative to `directory`, normalized as in a scene id."""
    return normalize_unicode(get_relative_path(path, directory))
