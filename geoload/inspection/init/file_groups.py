"""The grouping of a directory's files, so that one path template can describe each group."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from geoload.catalog.discovery.template import DATE_PATTERN
from geoload.catalog.metadata.file_names import LABEL_WORD, QUALITY_WORDS, split_at_band
from geoload.formats.headers import RasterHeader
from geoload.inspection.init.path_templates import SPLIT_DIRECTORY_PATTERN
from geoload.model.grid import Grid
from geoload.raster.grid_geometry import find_covered_box
from geoload.utils.text import get_natural_sort_key

type Role = Literal["image", "label", "quality", "vector"]

_RECENT_DATE_PATTERN = re.compile(rf"(?=19|20){DATE_PATTERN}")
_LANDSAT_DAY_PATTERN = re.compile(r"(?<=L[CETM][0-9]{7})[0-9]{7}([A-Z]{3})[0-9]{2}")
_YEAR_DIRECTORY_PATTERN = re.compile(r"(?<![^/])(19|20)[0-9]{2}(?=/)")
_OUTLINE_NAME_PATTERN = re.compile(r"^(aoi|roi|extent|boundary|footprints?|index|study_?area)\b", re.IGNORECASE)
_QUALITY_NAME_PATTERN = re.compile(rf"cloud|quality|(?<![a-z])(qa|{QUALITY_WORDS})(?![a-z])", re.IGNORECASE)
_RADAR_BAND_PATTERN = re.compile("[VH]{2}", re.IGNORECASE)
# The parts of a path that may distinguish stacked layers: its top directory, and the last word of its file name.
_LAYER_NAME_PATTERNS = (re.compile(r"^[^/]*(?=/)"), re.compile(r"[A-Za-z]+(?=\.\w+$)"))
_MAX_STACKED_LAYER_COUNT = 4
_MIN_PRODUCT_PREFIX_LENGTH = 4
_MIN_TILED_VECTOR_COUNT = 6
_MAX_CHIP_SIDE = 1024


@dataclass
class FileGroup:
    """The files that may become one layer."""

    role: Role
    pattern_by_path: dict[str, str]  # A file's scene pattern is its path, with `{band}` and `{time}` as fields.
    bands: list[str] = field(default_factory=list)  # Empty unless each file holds one band.
    quality_band: str | None = None

    @property
    def paths(self) -> Collection[str]:
        return self.pattern_by_path.keys()

    @property
    def first_path(self) -> str:
        return min(self.pattern_by_path)

    @property
    def scene_patterns(self) -> list[str]:
        """The distinct patterns, one for each scene, in natural order."""
        return sorted(set(self.pattern_by_path.values()), key=get_natural_sort_key)


class _BandFile(NamedTuple):
    """A file that holds one band of a scene."""

    path: str
    scene_pattern: str
    band: str


def group_files(headers: dict[str, RasterHeader], vector_paths: list[str]) -> list[FileGroup]:
    """Return the groups of the rasters in `headers` and of `vector_paths`. The largest image group comes first."""
    band_groups = _group_band_files(headers)
    groups = [*band_groups, *_group_other_rasters(headers, band_groups), *_group_vectors(vector_paths, headers)]
    for group in groups:
        _add_time_field(group, headers)

    def get_sort_key(group: FileGroup) -> tuple[bool, int]:
        if group.role != "image":
            return False, 0
        band_count = len(group.bands) or headers[group.first_path].band_count
        return True, len(group.scene_patterns) * band_count

    return sorted(groups, key=get_sort_key, reverse=True)


def has_class_directories(group: FileGroup, headers: dict[str, RasterHeader]) -> bool:
    """Return whether `group` looks like chips that are sorted into one directory for each class."""
    scene_patterns = group.scene_patterns
    directory_names = {get_directory_name(pattern) for pattern in scene_patterns}
    if group.bands or "" in directory_names or not 2 <= len(directory_names) <= len(scene_patterns) / 2:
        return False
    if any(max(headers[path].shape) > _MAX_CHIP_SIDE for path in group.paths):
        return False
    is_split_or_date = (
        SPLIT_DIRECTORY_PATTERN.fullmatch(name) or re.fullmatch("[0-9_-]{4,}", name) for name in directory_names
    )
    return not any(is_split_or_date)


def get_directory_name(path: str) -> str:
    """Return the name of the directory that holds a relative `path`, or "" if it is at the top level."""
    return os.path.basename(path.rpartition("/")[0])


def _create_group(role: Role, paths: list[str]) -> FileGroup:
    return FileGroup(role, {path: path for path in paths})


def _group_band_files(headers: dict[str, RasterHeader]) -> list[FileGroup]:
    """Return the groups whose scenes have one file for each band: one for radar, and one for all other bands."""
    files_by_pattern: dict[str, list[_BandFile]] = defaultdict(list)
    for path, header in headers.items():
        parts = split_at_band(path) if header.band_count == 1 else None
        if not parts:
            continue
        prefix, band, suffix = parts
        if "cloud" not in band.lower():
            scene_pattern = f"{prefix}{{band}}{suffix}"
            files_by_pattern[scene_pattern].append(_BandFile(path, scene_pattern, band))

    files_by_sensor: dict[str, list[_BandFile]] = defaultdict(list)
    for files in files_by_pattern.values():
        if len({file.band for file in files}) > 1:
            for file in files:
                sensor = "radar" if _RADAR_BAND_PATTERN.fullmatch(file.band) else "optical"
                files_by_sensor[sensor].append(file)

    groups = []
    for files in files_by_sensor.values():
        band_names = sorted({file.band for file in files}, key=get_natural_sort_key)
        quality_bands = [name for name in band_names if re.fullmatch(QUALITY_WORDS, name, re.IGNORECASE)]
        image_bands = [name for name in band_names if name not in quality_bands]
        pattern_by_path = {file.path: file.scene_pattern for file in files}
        groups.append(FileGroup("image", pattern_by_path, image_bands, quality_bands[0] if quality_bands else None))
    return groups


def _group_other_rasters(headers: dict[str, RasterHeader], band_groups: list[FileGroup]) -> list[FileGroup]:
    """Group the rasters that are not band files by role, band count and dtype. Omit the byproducts of band files."""
    band_paths = {path for group in band_groups for path in group.paths}
    product_prefixes = {pattern.partition("{band}")[0] for group in band_groups for pattern in group.scene_patterns}
    has_distinct_label_names = not all(map(LABEL_WORD.search, headers))
    paths_by_layout: dict[tuple[Role, int, str], list[str]] = defaultdict(list)
    for path, header in headers.items():
        if path in band_paths or (band_groups and ".SAFE/" in path):
            continue
        role = _guess_role(path, header, has_distinct_label_names)
        if role == "image" and _has_product_prefix(path, product_prefixes):  # For example, a true-color preview.
            continue
        dtype = header.dtype if role == "image" else ""
        paths_by_layout[role, header.band_count, dtype].append(path)
    return [
        _create_group(role, layer_paths)
        for (role, _, _), paths in paths_by_layout.items()
        for layer_paths in _separate_stacked_layers(paths, headers)
    ]


def _has_product_prefix(path: str, product_prefixes: set[str]) -> bool:
    return any(path[:length] in product_prefixes for length in range(_MIN_PRODUCT_PREFIX_LENGTH, len(path)))


def _guess_role(path: str, header: RasterHeader, has_distinct_label_names: bool) -> Role:
    """Return a raster's role. A word such as "mask" marks labels only if some rasters do not have one."""
    is_single_band = header.band_count == 1
    if "udm" in path.lower() or (is_single_band and _QUALITY_NAME_PATTERN.search(path)):
        return "quality"
    if has_distinct_label_names and (is_single_band or header.dtype == "uint8") and LABEL_WORD.search(path):
        return "label"
    return "image"


def _separate_stacked_layers(paths: list[str], headers: dict[str, RasterHeader]) -> list[list[str]]:
    """Partition `paths` into layers that cover the same grids, such as `pre/` and `post/`, if there are such."""
    grids = {(*headers[path].transform, headers[path].crs) for path in paths}
    if len(grids) == len(paths) or not headers[paths[0]].crs:
        return [paths]
    for name_pattern in _LAYER_NAME_PATTERNS:
        paths_by_name: dict[str | None, list[str]] = defaultdict(list)
        for path in paths:
            match = name_pattern.search(path)
            paths_by_name[match[0] if match else None].append(path)
        layers = list(paths_by_name.values())
        if not _are_stacked(layers, headers):
            continue
        if any(_is_date_or_split(name) for name in paths_by_name if name):
            return [paths]
        return sorted(layers, key=lambda layer_paths: not re.search("pre|before", layer_paths[0]))
    return [paths]


def _are_stacked(layers: list[list[str]], headers: dict[str, RasterHeader]) -> bool:
    """Return whether there are a few `layers`, and each has exactly one file on each of the same grids."""
    if not 1 < len(layers) <= _MAX_STACKED_LAYER_COUNT:
        return False
    transform_sets = [{tuple(headers[path].transform) for path in paths} for paths in layers]
    return all(
        transforms == transform_sets[0] and len(transforms) == len(paths)
        for transforms, paths in zip(transform_sets, layers, strict=True)
    )


def _is_date_or_split(name: str) -> bool:
    is_date = re.search(DATE_PATTERN, name) or _YEAR_DIRECTORY_PATTERN.match(f"{name}/")
    return bool(is_date or SPLIT_DIRECTORY_PATTERN.fullmatch(name))


def _group_vectors(vector_paths: list[str], headers: dict[str, RasterHeader]) -> list[FileGroup]:
    """Group vector files. Many files are one layer in parts, while a few with distinct names are distinct layers."""
    raster_stems = {_get_stem(path) for path in headers}
    if vector_paths and all(_get_stem(path) in raster_stems for path in vector_paths):
        return [_create_group("vector", vector_paths)]
    is_tiled = len(vector_paths) >= _MIN_TILED_VECTOR_COUNT
    paths_by_key: dict[str, list[str]] = defaultdict(list)
    for path in vector_paths:
        if not _OUTLINE_NAME_PATTERN.search(os.path.basename(path)):
            _, suffix = os.path.splitext(path)
            key = suffix if is_tiled else re.sub("[0-9]+", "", path)
            paths_by_key[key].append(path)
    return [_create_group("vector", paths) for paths in paths_by_key.values()]


def _get_stem(path: str) -> str:
    stem, _ = os.path.splitext(os.path.basename(path))
    return stem


def _add_time_field(group: FileGroup, headers: dict[str, RasterHeader]) -> None:
    """Replace dates with `{time}` in the patterns of a time series: overlapping files that differ only in a date."""
    dated_patterns = {
        path: _LANDSAT_DAY_PATTERN.sub(r"{time:%Y%j}\1*", _RECENT_DATE_PATTERN.sub("{time}", pattern))
        for path, pattern in group.pattern_by_path.items()
    }
    if dated_patterns == group.pattern_by_path:
        dated_patterns = {
            path: _YEAR_DIRECTORY_PATTERN.sub("{time:%Y}", pattern, count=1) for path, pattern in dated_patterns.items()
        }
    scene_patterns = group.scene_patterns
    series_patterns = set(dated_patterns.values())
    if len(series_patterns) == len(scene_patterns) or not all("{time" in pattern for pattern in series_patterns):
        return
    has_several_dates = any(
        len({match[0] for match in _RECENT_DATE_PATTERN.finditer(pattern)}) > 1 for pattern in scene_patterns
    )
    if not has_several_dates and _do_series_overlap(dated_patterns, headers):
        group.pattern_by_path = dated_patterns


def _do_series_overlap(pattern_by_path: dict[str, str], headers: dict[str, RasterHeader]) -> bool:
    """Return whether each raster overlaps the first raster that has the same pattern."""
    first_grid_by_pattern: dict[str, Grid] = {}
    for path, pattern in pattern_by_path.items():
        if path in headers:
            grid = headers[path].grid
            if not find_covered_box(first_grid_by_pattern.setdefault(pattern, grid), grid):
                return False
    return True
