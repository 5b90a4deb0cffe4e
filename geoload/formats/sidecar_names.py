"""Finding the sidecars that GDAL opens together with a file. This module does not import rasterio.

GDAL matches sidecar names case-insensitively in directories of up to 1,000 entries. In larger ones, and with the
settings of `geoload.formats.gdal`, it tries each suffix in lower case and in upper case.
"""

import os
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from geoload.utils.text import normalize_unicode

_MIN_LISTING_LIMIT = 1000
_LISTED_ENTRIES_PER_FILE = 16  # Listing more entries than this is slower than probing for each sidecar.
_SIDECAR_SUFFIXES_BY_VECTOR_SUFFIX = {
    ".shp": (".dbf", ".prj", ".shx", ".cpg"),
    ".gpkg": (".gpkg-wal",),
    ".csv": (".csvt", ".prj"),
}
_RPC_SUFFIXES = (".rpb", "_rpc.txt", ".rpc")
# GDAL opens these in search of overviews and vendor metadata. Their content changes nothing that geoload reads.
_METADATA_SUFFIXES = (".imd", ".pvl", ".txt", ".pass", "_mtl.txt", "_metadata.txt", "_metadata.xml")
_METADATA_NAMES = ("metadata.dim", "summary.txt")
# A listing retains only the names that have one of these endings. Those of world files all end in "w".
_INDEXED_ENDINGS = (
    *("w", ".wld", ".tab", ".xml", ".aux", ".msk", ".dim"),
    *_RPC_SUFFIXES,
    *_METADATA_SUFFIXES,
    *(suffix for suffixes in _SIDECAR_SUFFIXES_BY_VECTOR_SUFFIX.values() for suffix in suffixes),
)

type _Listing = dict[str, list[os.DirEntry[str]]]  # By case-folded name.


def list_content_sidecars(path: str) -> list[str]:
    """Return the possible paths of the sidecars that determine the pixels or the features of `path`."""
    stem, suffix = os.path.splitext(path)
    vector_suffixes = _SIDECAR_SUFFIXES_BY_VECTOR_SUFFIX.get(suffix.lower())
    if vector_suffixes:
        return _append_in_both_cases(stem, vector_suffixes)
    return [f"{path}.aux.xml", *_append_in_both_cases(path, (".msk", ".aux")), *_append_in_both_cases(stem, (".aux",))]


def list_georeferencing_sidecars(path: str) -> list[str]:
    """Return the possible paths of the world, MapInfo and RPC files of a raster that has no geotransform."""
    stem, suffix = os.path.splitext(path)
    suffixes = [".wld", ".tab", *_RPC_SUFFIXES]
    if len(suffix) > 2:  # The world file of `.tif` is `.tfw` or `.tifw`.
        suffixes = [f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", *suffixes]
    return _append_in_both_cases(stem, suffixes)


def filter_existing(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if os.access(path, os.F_OK)]


def probe_sidecars(path: str) -> list[str]:
    """Return the sidecars of `path`, with one system call for each possible name."""
    return filter_existing(_list_all_sidecars(path))


class SidecarFinder:
    """Finds the sidecars of many absolute paths from one listing of each directory, which it never refreshes."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._file_counts = Counter(path.rpartition("/")[0] for path in paths)
        self._listings: dict[str, _Listing | None] = {}

    def find_sidecars(self, path: str) -> list[str]:
        """Return the sidecars of `path`, and the metadata files beside it that are not regular files."""
        directory = path.rpartition("/")[0]
        if directory not in self._listings:
            self._listings[directory] = self._list_directory(directory)
        listing = self._listings[directory]
        if listing is None:
            return probe_sidecars(path)
        if not listing:
            return []
        entries = _find_entries(listing, _list_all_sidecars(path))
        stem = os.path.splitext(path)[0]
        metadata_paths = [*_METADATA_NAMES, *(stem + suffix for suffix in _METADATA_SUFFIXES)]
        entries += [entry for entry in _find_entries(listing, metadata_paths) if not entry.is_file()]
        return filter_existing(f"{directory}/{entry.name}" for entry in entries)

    def _list_directory(self, directory: str) -> _Listing | None:
        """Return the entries that may be sidecars, or None if the directory is too large or cannot be listed."""
        limit = _MIN_LISTING_LIMIT + _LISTED_ENTRIES_PER_FILE * self._file_counts[directory]
        listing: _Listing = {}
        try:
            with os.scandir(f"{directory}/") as entries:
                for entry in islice(entries, limit):
                    if entry.name.lower().endswith(_INDEXED_ENDINGS):
                        listing.setdefault(_fold_case(entry.name), []).append(entry)
                is_complete = next(entries, None) is None
        except (OSError, ValueError):
            return None
        return listing if is_complete else None


def _list_all_sidecars(path: str) -> list[str]:
    stem, suffix = os.path.splitext(path)
    if suffix.lower() in _SIDECAR_SUFFIXES_BY_VECTOR_SUFFIX:
        return list_content_sidecars(path)
    return [*list_content_sidecars(path), *list_georeferencing_sidecars(path), f"{stem}.xml", f"{stem}.XML"]


def _find_entries(listing: _Listing, paths: list[str]) -> list[os.DirEntry[str]]:
    names = dict.fromkeys(_fold_case(path.rpartition("/")[2]) for path in paths)
    return [entry for name in names for entry in listing.get(name, ())]


def _fold_case(name: str) -> str:
    return normalize_unicode(name).lower()


def _append_in_both_cases(prefix: str, suffixes: Iterable[str]) -> list[str]:
    return [prefix + variant for suffix in suffixes for variant in (suffix.lower(), suffix.upper())]
