"""The features of a vector file, with a spatial index, and the header that summarizes them."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache, cached

from geoload.errors import SourceError
from geoload.executors.byte_budget import decode_budget
from geoload.formats.crs import is_geographic, normalize_crs
from geoload.formats.gdal import HEADER_WORKING_BYTES
from geoload.formats.headers import VectorHeader
from geoload.formats.source_file import SourceFile
from geoload.formats.vector_readers import read_field_names, read_vector_table
from geoload.utils.extras import require_extra
from geoload.utils.formatting import format_number
from geoload.utils.text import normalize_unicode
from geoload.utils.types import Array, IntArray

with require_extra("vector", "A layer of vector labels"):
    import shapely

_MAX_CLASS_COUNT = 10_000
_MAX_DEGREES = 361
_UNDEFINED_CRS = re.compile(r'\w+\["Undefined Cartesian SRS"', re.IGNORECASE)  # How a GeoPackage declares no CRS.
# Only vertices are reprojected, so an edge deviates from its true path by up to this fraction of its feature's size.
_REPROJECTION_MARGIN_FRACTION = 0.03
_MAX_CACHED_FEATURE_COUNT = 2_000_000  # For all files together. A larger file is cached alone.
_FILE_OVERHEAD_FEATURE_COUNT = 1000
# One thread loads a large file while the others wait. It is held only inside the decode budget, which a fork waits for.
_load_lock = threading.Lock()


@dataclass(frozen=True)
class Features:
    """The features of a vector file that have a non-empty geometry, in the file's order.

    Attributes:
        crs: An authority code or WKT, or None.
        tree: The spatial index of the geometries.
        attribute_values: The value of the requested attribute for each geometry, or zeros if none was requested.
        null_geometry_count: The number of features that were omitted because their geometry is null or empty.
        reprojection_margin: The largest distance by which an edge may deviate when only its vertices are reprojected.
    """

    crs: str | None
    tree: shapely.STRtree
    attribute_values: Array
    null_geometry_count: int
    reprojection_margin: float

    def find_candidates(self, bounds: Sequence[float], is_reprojected: bool) -> IntArray:
        """Return the ascending indices of the features that may intersect `bounds`, which is in `crs`.

        If `is_reprojected`, this includes features whose edges may deviate into `bounds` in another CRS.
        """
        left, bottom, right, top = bounds
        max_margin = self.reprojection_margin if is_reprojected else 0
        corners = [(left - max_margin, bottom - max_margin), (right + max_margin, top + max_margin)]
        indices = np.sort(self.tree.query(shapely.multipoints(corners)))
        feature_bounds = shapely.bounds(self.tree.geometries[indices])
        margins = _compute_reprojection_margins(feature_bounds) if is_reprojected else 0
        lefts, bottoms, rights, tops = feature_bounds.T
        overlaps_in_x = (lefts - margins <= right) & (rights + margins >= left)
        overlaps_in_y = (bottoms - margins <= top) & (tops + margins >= bottom)
        return np.asarray(indices[overlaps_in_x & overlaps_in_y])


def load_features(file: SourceFile, table: str | None, attribute: str | None, encoding: str | None = None) -> Features:
    """Return the features of one table of `file`, from a cache in memory if possible.

    `table` may be None if the file has only one. `encoding` applies to a shapefile that has no .cpg file.
    """
    with _load_lock:
        return _read_features(file, table, attribute, encoding)


def read_attribute_names(path: str) -> list[str]:
    """Return the attribute names of the file's first table, or none if it is unreadable. Loading it reports why."""
    try:
        return read_field_names(path)
    except (OSError, ValueError, RuntimeError, SourceError):
        return []


def format_attribute_value(value: object) -> str:
    """Return an attribute value as text, which is equal for 3, 3.0 and "3", and is empty for null and NaN."""
    if value is None or value != value:
        return ""
    if isinstance(value, int | float):
        return format_number(value)
    return normalize_unicode(str(value).strip())


def read_vector_header(
    file: SourceFile, table: str | None, attribute: str | None, as_numbers: bool, encoding: str | None = None
) -> VectorHeader:
    """Load and validate the features of `file`, and return their summary.

    With `as_numbers`, the attribute must be numeric. Otherwise its distinct values are listed as class names.
    """
    with decode_budget.reserve_bytes(HEADER_WORKING_BYTES):
        features = load_features(file, table, attribute, encoding)
    bounds = None
    if len(features.tree.geometries):
        bounds = shapely.total_bounds(features.tree.geometries).tolist()
        _check_crs(file.path, features.crs, bounds)
    _check_scalar_values(file.path, attribute, features.attribute_values)
    class_names = []
    if not as_numbers:
        class_names = _list_class_names(file.path, attribute, features.attribute_values)
    elif attribute:
        _check_numeric_values(file.path, attribute, features.attribute_values)
    return VectorHeader(
        crs=features.crs,
        bounds=bounds,
        reprojection_margin=features.reprojection_margin,
        null_geometry_count=features.null_geometry_count,
        attribute_values=class_names,
    )


def _check_crs(path: str, crs: str | None, bounds: list[float]) -> None:
    if not crs:
        raise SourceError(f"{path}: has no CRS. Restore its .prj file, or set one with `ogr2ogr -a_srs`.", path=path)
    max_coordinate = np.abs(bounds).max()
    if is_geographic(crs) and max_coordinate > _MAX_DEGREES:
        raise SourceError(
            f"{path}: its CRS is in degrees, as GeoJSON's is by default, but it has a coordinate of "
            f"{max_coordinate:,.0f}. Set its actual CRS with `ogr2ogr -a_srs`.",
            path=path,
        )


def _check_scalar_values(path: str, attribute: str | None, values: Array) -> None:
    if values.dtype == object and any(isinstance(value, list | dict | np.ndarray) for value in values):
        raise SourceError(
            f"{path}: {attribute!r} holds lists or objects, and a pixel has one label. Choose another attribute.",
            path=path,
        )


def _check_numeric_values(path: str, attribute: str, values: Array) -> None:
    try:
        values.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise SourceError(f"{path}: {attribute!r} is not numeric ({error}). Set `kind: classes`.", path=path) from error


def _list_class_names(path: str, attribute: str | None, values: Array) -> list[str]:
    class_names = {format_attribute_value(value) for value in set(values.tolist())}
    if len(class_names) > _MAX_CLASS_COUNT:
        raise SourceError(
            f"{path}: {attribute!r} has over {_MAX_CLASS_COUNT:,} values. Choose an attribute that holds classes, "
            "or set `kind: values`.",
            path=path,
        )
    return sorted(class_names)


def _get_cache_weight(features: Features) -> int:
    return min(len(features.attribute_values) + _FILE_OVERHEAD_FEATURE_COUNT, _MAX_CACHED_FEATURE_COUNT)


@cached(LRUCache(_MAX_CACHED_FEATURE_COUNT, _get_cache_weight))
def _read_features(file: SourceFile, table: str | None, attribute: str | None, encoding: str | None) -> Features:
    path = file.path
    try:
        crs, geometries, attribute_values = read_vector_table(path, table, attribute, encoding)
        crs = normalize_crs(crs) if crs and not _UNDEFINED_CRS.match(crs) else None
    except UnicodeError as error:
        raise SourceError(f"{path}: its text is not UTF-8 ({error}). Save it as UTF-8.", path=path) from error
    except MemoryError as error:
        raise SourceError(
            f"{path}: its features do not fit in memory. Split it, or keep only those near the scenes.", path=path
        ) from error
    except (OSError, ValueError, RuntimeError, shapely.errors.ShapelyError) as error:
        raise SourceError(
            f"{path}: cannot be read as a vector file ({error}). Export it again, with all its sidecars.", path=path
        ) from error
    file.check_unchanged()
    if attribute_values is None:
        attribute_values = np.zeros(len(geometries))
    has_geometry = shapely.is_geometry(geometries) & ~shapely.is_empty(geometries)
    geometries = geometries[has_geometry]
    return Features(
        crs=crs,
        tree=shapely.STRtree(geometries),
        attribute_values=attribute_values[has_geometry],
        null_geometry_count=len(has_geometry) - len(geometries),
        reprojection_margin=_compute_reprojection_margins(shapely.bounds(geometries)).max(initial=0),
    )


def _compute_reprojection_margins(feature_bounds: Array) -> Array:
    """Return the margin of each feature, from (feature, 4) bounds."""
    lefts, bottoms, rights, tops = feature_bounds.T
    return np.asarray(_REPROJECTION_MARGIN_FRACTION * np.maximum(rights - lefts, tops - bottoms))
