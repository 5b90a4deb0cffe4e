"""Checking a GeoJSON file independently of GDAL, which silently skips malformed features, parts and rings."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoload.errors import SourceError
from geoload.filesystems.http_requests import MAX_DOCUMENT_BYTES
from geoload.utils.types import Array, IntArray

_INVALID_COUNT = 2**40  # It exceeds every real position count, so no geometry that GDAL returns can match it.
_ZIP_SIGNATURE = b"PK\x03\x04"


class _Summary(NamedTuple):
    """What replaces each JSON object during parsing, so that the coordinates of a large file are not retained."""

    type_name: str
    geometry_position_count: int  # The count if the object is a geometry.
    feature_position_count: int  # The count if the object is a feature.
    feature_position_counts: list[int]  # The counts if the object is a feature collection.


def scan_geojson(path: str) -> IntArray:
    """Return the number of positions that each feature of the file declares.

    This must precede opening the file with GDAL, which fetches the URL in a linked `crs`. Such a file is rejected.
    """

    def summarize_object(pairs: list[tuple[str, object]]) -> _Summary:
        members = {}
        type_name = ""
        for raw_name, value in pairs:
            name = raw_name.partition("\0")[0].lower()  # GDAL compares names as C strings, without regard to case.
            if name == "crs" and isinstance(value, _Summary) and _is_link(value.type_name):
                raise SourceError(
                    f"{path}: its `crs` is a link, which geoload does not follow. Name it instead, as in "
                    '{"type": "name", "properties": {"name": "EPSG:32633"}}.',
                    path=path,
                )
            if name == "type" and not _is_link(type_name):
                type_name = str(value).lower()
            members[name] = value
        return _create_summary(type_name, members)

    root = json.loads(_read_text(path), object_pairs_hook=summarize_object, strict=False)
    if not isinstance(root, _Summary):
        raise SourceError(f"{path}: is not a GeoJSON object. Put its features in a FeatureCollection.", path=path)
    if root.type_name == "feature":
        return np.array([root.feature_position_count], np.int64)
    if root.geometry_position_count != _INVALID_COUNT:
        return np.array([root.geometry_position_count], np.int64)
    return np.array(root.feature_position_counts, np.int64)


def check_features_complete(path: str, expected_counts: IntArray, actual_counts: Array) -> None:
    """Reject the file if GDAL returned fewer features or positions than `scan_geojson` counted."""
    if len(actual_counts) != len(expected_counts):
        raise SourceError(
            f"{path}: has {len(expected_counts):,} features, and {len(actual_counts):,} can be read. Give each item "
            'of its "features" the members "type": "Feature", "geometry" and "properties".',
            path=path,
        )
    incomplete_indices = np.flatnonzero(actual_counts < expected_counts)  # Closing an open ring adds a position.
    if len(incomplete_indices):
        raise SourceError(
            f"{path}: the geometry of feature {incomplete_indices[0] + 1:,} cannot be read completely. Check its "
            '"type", and that its "coordinates" are numbers nested as that type requires. A feature without a '
            'location needs "geometry": null.',
            path=path,
        )


def _read_text(path: str) -> str:
    """Return the text of the file. Raise `SourceError` if it is binary or too large."""
    with Path(path).open("rb") as file:
        if file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE:
            raise SourceError(f"{path}: is a zip archive. Extract it, and name the vector file in it.", path=path)
        size = file.seek(0, os.SEEK_END)
    if size > MAX_DOCUMENT_BYTES:
        raise SourceError(
            f"{path}: has {size:,} bytes, and the limit for GeoJSON is {MAX_DOCUMENT_BYTES:,}. Split it, or convert "
            "it to GeoPackage with `ogr2ogr`.",
            path=path,
        )
    # Invalid bytes matter only in the attribute that is read, where pyogrio reports them.
    text = Path(path).read_bytes().decode("utf-8-sig", "replace")
    if "\0" in text[:16]:
        raise SourceError(
            f"{path}: cannot be read as a vector file: it is neither GeoJSON in UTF-8 nor a supported binary format. "
            "Save it as UTF-8, or export it again.",
            path=path,
        )
    return text


def _is_link(type_name: str) -> bool:
    return type_name.startswith(("link", "url"))


def _create_summary(type_name: str, members: dict[str, object]) -> _Summary:
    """Count the positions of a JSON object in each of its possible roles. Nested objects are summaries already."""
    geometry_count = _INVALID_COUNT
    geometries = members.get("geometries")
    if isinstance(geometries, list):
        geometry_count = min(sum(map(_get_geometry_count, geometries)), _INVALID_COUNT)
    elif "coordinates" in members:
        geometry_count = _count_positions(members["coordinates"])
    feature_count = _get_geometry_count(members["geometry"]) if "geometry" in members else _INVALID_COUNT
    feature_counts = []
    features = members.get("features")
    if isinstance(features, list):
        feature_counts = [
            feature.feature_position_count if isinstance(feature, _Summary) else _INVALID_COUNT for feature in features
        ]
    return _Summary(type_name, geometry_count, feature_count, feature_counts)


def _get_geometry_count(geometry: object) -> int:
    if geometry is None:
        return 0
    return geometry.geometry_position_count if isinstance(geometry, _Summary) else _INVALID_COUNT


def _count_positions(coordinates: object) -> int:
    """Return the number of positions in nested coordinate arrays. A malformed item counts as one."""
    if not coordinates:
        return 0
    if not isinstance(coordinates, list):
        return 1
    first_item = coordinates[0]
    if isinstance(first_item, int | float):
        return 1
    if isinstance(first_item, list) and first_item and isinstance(first_item[0], int | float):
        return len(coordinates)
    return sum(map(_count_positions, coordinates))
