"""Grouping of a layer's files into acquisitions.

An acquisition is the list of files of one product of one scene and date, with one entry for each band file key.
"""

import math

import numpy as np

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.discovery.products import group_by_product
from geoload.catalog.metadata.headers import OpenedRasters
from geoload.errors import SourceError
from geoload.formats.headers import RasterHeader
from geoload.model.band_names import normalize_band_name
from geoload.utils.formatting import format_date, format_list
from geoload.utils.text import get_natural_sort_key

type Acquisition = list[FileEntry]


def normalize_band_file_key(key: str | None) -> str | None:
    """Return `key` in a form that ignores case and zero padding. None is the key of a file that has all bands."""
    return normalize_band_name(key) if key else key


def find_acquisitions(
    source: LayerSource, band_file_keys: list[str | None], opened: OpenedRasters
) -> list[Acquisition]:
    """Return the complete acquisitions, in natural order of scene and then by date. Report the incomplete ones."""
    groups = _group_by_scene_and_date(source, opened)
    normalized_keys = [normalize_band_file_key(key) for key in band_file_keys]
    acquisitions = []
    for name, time in sorted(groups, key=_get_group_sort_key):
        entries_by_key = groups[name, time]
        first_entry = next(iter(entries_by_key.values()))[0]
        scene_id = first_entry.scene_id
        missing_keys = [key for key in band_file_keys if normalize_band_file_key(key) not in entries_by_key]
        for key in missing_keys:
            source.diagnostics.report_error(source.create_missing_file_error(scene_id, key, first_entry.time), scene_id)
        if missing_keys:
            continue
        candidate_lists = [entries_by_key[key] for key in normalized_keys]
        if all(entry.address in opened for candidates in candidate_lists for entry in candidates):
            with source.diagnostics.collect_errors(scene_id):
                acquisitions += _select_files(source, candidate_lists, opened)
    return acquisitions


def _group_by_scene_and_date(
    source: LayerSource, opened: OpenedRasters
) -> dict[tuple[str, float], dict[str | None, list[FileEntry]]]:
    """Return the entries by scene and time, and then by normalized band file key.

    Quality bands are included, so that a date which has only that band is reported as incomplete.
    """
    groups: dict[tuple[str, float], dict[str | None, list[FileEntry]]] = {}
    quality_entries = [entry for entry in source.quality_entries if entry.band_file_key and entry.address in opened]
    for entry in (*source.entries, *quality_entries):
        entries_by_key = groups.setdefault((entry.scene_id or entry.group_key, entry.time or 0), {})
        entries_by_key.setdefault(normalize_band_file_key(entry.band_file_key), []).append(entry)
    return groups


def _get_group_sort_key(group_key: tuple[str, float]) -> tuple[object, float]:
    name, time = group_key
    return get_natural_sort_key(name), time


def _select_files(
    source: LayerSource, candidate_lists: list[list[FileEntry]], opened: OpenedRasters
) -> list[Acquisition]:
    """Return the acquisitions of one scene and date. `candidate_lists` has the files of each band file key.

    Only a time series may have several products on one date.
    """
    try:
        return [[_select_finest_file(source, candidates, opened) for candidates in candidate_lists]]
    except SourceError:
        first_entry = candidate_lists[0][0]
        if first_entry.time is None or first_entry.scene_id is None:
            raise
    band_file_keys = [candidates[0].band_file_key for candidates in candidate_lists]
    acquisitions = []
    for product_entries in group_by_product([entry for candidates in candidate_lists for entry in candidates]):
        acquisition = []
        for key in band_file_keys:
            normalized_key = normalize_band_file_key(key)
            candidates = [
                entry for entry in product_entries if normalize_band_file_key(entry.band_file_key) == normalized_key
            ]
            if not candidates:
                path = opened[product_entries[0].address].file.path
                raise SourceError(
                    f"{path}: belongs to one of several products of scene {first_entry.scene_id!r} on "
                    f"{format_date(first_entry.time)}, and that product has no file for band {key}. Add the file, or "
                    "exclude the product.",
                    path=path,
                )
            acquisition.append(_select_finest_file(source, candidates, opened))
        acquisitions.append(acquisition)
    return acquisitions


def _select_finest_file(source: LayerSource, candidates: list[FileEntry], opened: OpenedRasters) -> FileEntry:
    """Return the candidate with the most pixels. Raise `SourceError` unless they differ only in resolution.

    A SAFE directory has some bands at three resolutions.
    """
    if len(candidates) == 1:
        return candidates[0]
    candidates = sorted(candidates, key=lambda entry: (-math.prod(opened[entry.address].header.shape), entry.address))
    finest_entry = candidates[0]
    finest = opened[finest_entry.address]
    second_finest = opened[candidates[1].address]
    if not _is_coarser_copy(second_finest.header, finest.header):
        raise SourceError(
            f"{second_finest.file}: conflicts with {finest.file} in {_describe_position(finest_entry)}. "
            "Distinguish them with {scene}, {band} or {time} in the template, or make it more specific.",
            path=second_finest.file,
        )
    source.diagnostics.add_note(
        f"Layer {source.name!r}: where a band comes in several resolutions, the finest is read."
    )
    return finest_entry


def _is_coarser_copy(header: RasterHeader, fine_header: RasterHeader) -> bool:
    """Return whether the files differ in width, but agree in origin and horizontal extent within a coarse pixel."""
    grid = header.grid
    fine_grid = fine_header.grid
    if grid.width == fine_grid.width:
        return False
    extent = [grid.transform.c, grid.transform.f, grid.transform.a * grid.width]
    fine_extent = [fine_grid.transform.c, fine_grid.transform.f, fine_grid.transform.a * fine_grid.width]
    return np.allclose(fine_extent, extent, rtol=0, atol=abs(grid.transform.a))


def _describe_position(entry: FileEntry) -> str:
    """Return the scene, band and date of `entry`, for messages."""
    owner = f"scene {entry.scene_id!r}" if entry.scene_id else "its layer"
    details = []
    if entry.band_file_key:
        details.append(f"band {entry.band_file_key}")
    if entry.time:
        details.append(format_date(entry.time))
    return f"{owner} ({format_list(details)})" if details else owner
