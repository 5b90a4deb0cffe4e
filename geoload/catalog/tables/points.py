"""The reader of the positions and labels in a points file, which is a CSV or a vector file."""

from dataclasses import dataclass

import numpy as np

from geoload.catalog.tables.decimals import parse_number
from geoload.catalog.tables.delimited import read_delimited_text
from geoload.errors import SourceError
from geoload.formats.features import format_attribute_value, load_features, read_attribute_names, read_vector_header
from geoload.formats.source_file import SourceFile
from geoload.utils.extras import require_extra
from geoload.utils.formatting import format_count
from geoload.utils.paths import make_absolute
from geoload.utils.types import Array, PathLike

with require_extra("vector", "PointCrops"):
    import shapely

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")  # The reader explains why it rejects a workbook.
_SUMMARY_CELLS = ("total", "totals", "grand total", "sum", "mean", "average")
_LONGITUDE_KEYS = ("lon", "long", "lng", "longitude")
_LATITUDE_KEYS = ("lat", "latitude")


@dataclass(frozen=True)
class Points:
    """The rows or features of a points file."""

    crs: str | None
    geometries: Array  # One shapely geometry for each row or feature, in file order.
    labels: list[str] | None  # The text of each one's `label`, or None if the file has no such column or attribute.


def read_points(path: PathLike) -> Points:
    """Read a vector file, or a CSV with longitudes and latitudes. A row or feature without a position is an error."""
    address = str(make_absolute(path))
    if address.lower().endswith(_TABLE_SUFFIXES):
        return _read_table_points(address)
    return _read_vector_points(SourceFile.from_address(address))


def _read_vector_points(file: SourceFile) -> Points:
    missing_count = read_vector_header(file, table=None, attribute=None, as_numbers=True).null_geometry_count
    if missing_count:
        raise SourceError(
            f"{file}: has {format_count(missing_count, 'feature')} without a readable position. "
            "Correct or delete them.",
            path=file,
        )
    has_labels = any(name.lower() == "label" for name in read_attribute_names(file.path))
    features = load_features(file, None, "label" if has_labels else None)
    labels = [_format_label(value) for value in features.attribute_values.tolist()] if has_labels else None
    return Points(features.crs, features.tree.geometries, labels)


def _format_label(value: object) -> str:
    """Return the text of an attribute's value. A list of labels is written as Python prints it."""
    if isinstance(value, list | np.ndarray):
        return str([format_attribute_value(item) for item in value])
    return format_attribute_value(value)


def _read_table_points(address: str) -> Points:
    document = read_delimited_text(address)
    path = document.path
    header = document.find_header(_has_coordinate_columns)
    if header is None:
        raise SourceError(f"{path}: has no columns `lon` and `lat`. Give it those, in degrees.", path=path)
    longitude_key = _select_column(header.keys, _LONGITUDE_KEYS, path)
    latitude_key = _select_column(header.keys, _LATITUDE_KEYS, path)
    longitudes = []
    latitudes = []
    labels = []
    line = 0
    record: dict[str, str] = {}
    for line, record in document.iterate_records(header):
        longitudes.append(_parse_degrees(record, longitude_key, 360, path, line))
        latitudes.append(_parse_degrees(record, latitude_key, 90, path, line))
        labels.append(record.get("label", ""))
    if not longitudes:
        raise SourceError(f"{path}: has no rows below its header. Add one for each point.", path=path)
    if any(cell.casefold() in _SUMMARY_CELLS for key, cell in record.items() if key != "label"):
        raise SourceError(f"{path}, line {line}: the last row is a total or a mean, not a point. Delete it.", path=path)
    return Points("EPSG:4326", shapely.points(longitudes, latitudes), labels if "label" in header.keys else None)


def _has_coordinate_columns(keys: list[str]) -> bool:
    return any(key in _LONGITUDE_KEYS for key in keys) and any(key in _LATITUDE_KEYS for key in keys)


def _select_column(keys: list[str], accepted_keys: tuple[str, ...], path: str) -> str:
    matches = [key for key in keys if key in accepted_keys]
    if len(matches) > 1:
        raise SourceError(f"{path}: has the columns {matches[0]!r} and {matches[1]!r}. Rename one.", path=path)
    return matches[0]


def _parse_degrees(record: dict[str, str], key: str, max_degrees: int, path: str, line: int) -> float:
    # No coordinate reaches 1,000 degrees, so a comma never separates thousands.
    degrees = parse_number(record[key].replace(",", "."))
    if degrees is None or abs(degrees) > max_degrees:
        raise SourceError(
            f"{path}, line {line}: {key} is {record[key]!r}, which is not a readable position. Write decimal degrees "
            f"from -{max_degrees} to {max_degrees}, or delete the row.",
            path=path,
        )
    return degrees
