"""The offset in the raw values of a Sentinel-2 product, from its baseline and its metadata file.

Processing baseline 04.00 added 1000 to every value. The acquisition date does not determine the baseline, because old
scenes were reprocessed.
"""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.products import UNOFFICIAL_BASELINE, list_baselines
from geoload.catalog.tables.decimals import parse_number
from geoload.errors import SourceError
from geoload.filesystems.urls import is_url

_METADATA_NAMES = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml", "product_metadata.xml")
_SAFE_DEPTH = 5  # The number of directories from a band file up to the product's directory.
_FIRST_BASELINE_WITH_OFFSET = 4
_RAW_OFFSET = -1000


class Sentinel2Offsets:
    """Finds the offset of each of a layer's files. Each directory and metadata file is read once."""

    def __init__(self, entries: Iterable[FileEntry]) -> None:
        self._search_cached = functools.cache(self._search_directories)
        self._read_offset_cached = functools.cache(_read_metadata_offset)
        self._acquisitions_by_metadata: dict[str | None, set[tuple[str, float | None]]] = {}
        for entry in entries:
            acquisitions = self._acquisitions_by_metadata.setdefault(self._find_metadata_path(entry), set())
            acquisitions.add((entry.scene_id or entry.group_key, entry.time))

    def find_raw_offset(self, entry: FileEntry, baseline_tag: str | None) -> float | None:
        """Return the offset in raw units, or None if neither a baseline nor a metadata file gives it."""
        baseline_offsets = map(_get_baseline_offset, list_baselines(entry, baseline_tag))
        baseline_offset = next((offset for offset in baseline_offsets if offset is not None), None)
        metadata_path = self._find_metadata_path(entry)
        # A metadata file that several acquisitions share may describe any one of them.
        if not metadata_path or len(self._acquisitions_by_metadata[metadata_path]) > 1:
            return baseline_offset
        metadata_offset = self._read_offset_cached(metadata_path)
        if metadata_offset is None:
            return baseline_offset
        if baseline_offset is not None and (baseline_offset == 0) != (metadata_offset == 0):
            raise SourceError(
                f"{entry.address}: its baseline and {metadata_path} disagree about Sentinel-2's offset. "
                "Move that file if it is another product's, or set `offset` in the config.",
                path=entry.address,
            )
        return metadata_offset

    def _find_metadata_path(self, entry: FileEntry) -> str | None:
        if is_url(entry.address):
            return None
        return self._search_cached(Path(entry.address).parent, _SAFE_DEPTH)

    def _search_directories(self, directory: Path, max_depth: int) -> str | None:
        """Return the nearest metadata file in `directory` or its ancestors, within `max_depth` directories."""
        for name in _METADATA_NAMES:
            path = str(directory / name)
            if os.path.isfile(path):  # noqa: PTH113  # Unlike `Path.is_file`, it never raises `PermissionError`.
                return path
        if max_depth == 1:
            return None
        return self._search_cached(directory.parent, max_depth - 1)


def _get_baseline_offset(baseline: object) -> float | None:
    """Return the raw offset of a processing baseline, or None if `baseline` is not an official one."""
    version = parse_number(str(baseline))
    if version is None or version >= UNOFFICIAL_BASELINE:
        return None
    return _RAW_OFFSET if version >= _FIRST_BASELINE_WITH_OFFSET else 0


def _read_metadata_offset(path: str) -> float | None:
    """Return the raw offset that all bands have in a metadata file, or else the offset of its baseline."""
    from xml.etree import ElementTree

    try:
        elements = list(ElementTree.parse(path).iter())
        offsets = {float(element.text or "") for element in elements if element.tag.endswith("_ADD_OFFSET")}
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise SourceError(
            f"{path}: cannot be read ({error}). Restore it, or set `offset` in the config.", path=path
        ) from error
    if len(offsets) > 1:
        return None
    if offsets:
        return offsets.pop()
    for element in elements:
        if element.tag.endswith("PROCESSING_BASELINE"):
            return _get_baseline_offset(element.text)
    return None
