"""Reading the geometries and one attribute from each vector format, without silently losing a feature."""

import json
import os
from typing import Any, NamedTuple

import numpy as np

from geoload.errors import ConfigError, SourceError
from geoload.formats.geojson import check_features_complete, scan_geojson
from geoload.formats.shapefile import BYTE_ENCODING, check_header_encoding, check_shapefile_complete, create_decoder
from geoload.formats.suffixes import GEOPACKAGE, SHAPEFILE, SIGNATURE_BYTES, VECTOR_DRIVERS, VECTOR_SIGNATURES
from geoload.utils.extras import require_extra
from geoload.utils.formatting import format_count, format_list, format_suggestion
from geoload.utils.types import Array, IntArray

with require_extra("vector", "A layer of vector labels"):
    import pyogrio
    import shapely
    from pyogrio.util import vsi_path

_READ_OPTIONS = {"force_2d": True, "datetime_as_string": True}


class VectorTable(NamedTuple):
    """All rows of one table of a vector file."""

    crs: str | None  # As the file declares it.
    geometries: Array  # Shapely objects, with None for a null geometry.
    attribute_values: Array | None  # None if no attribute was requested, and possibly if there are no rows.


class _OgrSource(NamedTuple):
    name: str  # The name by which pyogrio opens the file.
    position_counts: IntArray | None  # The number of positions in each feature of a GeoJSON file, or else None.


def read_vector_table(path: str, table: str | None, attribute: str | None, encoding: str | None) -> VectorTable:
    """Read one table of a vector file. The errors of pyogrio, pyarrow and shapely propagate."""
    if _is_parquet(path):
        return _read_parquet(path, attribute)
    source = _prepare_ogr_source(path)
    if source.position_counts is None:
        return _read_binary_format(path, _select_table(path, source.name, table), attribute, encoding)
    if table:  # GeoJSON has one table. Listing it parses the file again, so do that only to check a name.
        _select_table(path, source.name, table)
    return _read_geojson(path, source.name, attribute, source.position_counts)


def read_field_names(path: str) -> list[str]:
    """Return the names of the columns in the first table of a vector file."""
    if _is_parquet(path):
        from pyarrow import parquet

        return list(parquet.read_schema(path).names)
    return list(pyogrio.read_info(_prepare_ogr_source(path).name, layer=0)["fields"])


def _is_parquet(path: str) -> bool:
    return path.lower().endswith("parquet")


def _prepare_ogr_source(path: str) -> _OgrSource:
    """Return how to open `path` so that only a supported driver reads it.

    pyogrio cannot restrict drivers, and a VRT under any name would read other files and URLs.
    """
    with open(path, "rb") as file:  # noqa: PTH123
        leading_bytes = file.read(SIGNATURE_BYTES)
    if not (leading_bytes.startswith(VECTOR_SIGNATURES) and b"\0" in leading_bytes):
        return _OgrSource(f"GeoJSON:{path}", scan_geojson(path))
    interpreted_path = vsi_path(path)
    if os.path.normpath(interpreted_path) != os.path.normpath(path):
        raise SourceError(
            f"{path}: pyogrio would open {interpreted_path} instead. Rename it, with no `!` or `;` in its path.",
            path=path,
        )
    return _OgrSource(path, None)


def _select_table(path: str, ogr_name: str, table: str | None) -> str:
    """Return `table`, or the file's only table that has geometries. Raise `ConfigError` if there is no such table."""
    tables = [name for name, geometry_type in pyogrio.list_layers(ogr_name) if geometry_type]
    if table not in tables and (table or len(tables) != 1):
        raise ConfigError(
            f"{path}: has the tables {format_list(tables) or 'none'}. Choose one with `table: NAME`.", path=path
        )
    return table or str(tables[0])


def _select_columns(path: str, attribute: str | None, field_names: list[str]) -> list[str]:
    """Return the field that matches `attribute`, exactly or else case-insensitively, as a list of at most one."""
    if attribute is None:
        return []
    if attribute in field_names:
        return [attribute]
    matches = [name for name in field_names if name.lower() == attribute.lower()]
    if len(matches) != 1:
        suggestion = format_suggestion(attribute, field_names)
        raise ConfigError(f"{path}: has no attribute {attribute!r}. {suggestion}", path=path)
    return matches


def _read_binary_format(path: str, table: str, attribute: str | None, encoding: str | None) -> VectorTable:
    layer_info = pyogrio.read_info(path, layer=table, force_feature_count=True)
    driver = layer_info["driver"]
    if driver not in VECTOR_DRIVERS:
        raise SourceError(f"{path}: is a {driver} file. Convert it to GeoPackage with `ogr2ogr`.", path=path)
    if not layer_info["features"]:
        attribute = None
    if driver == SHAPEFILE.gdal_driver:
        return _read_shapefile(path, layer_info, attribute, encoding)
    columns = _select_columns(path, attribute, layer_info["fields"].tolist())
    _, _, wkb, fields = pyogrio.raw.read(path, layer=table, columns=columns, **_READ_OPTIONS)
    geometries = _parse_geometries(path, wkb)
    if driver == GEOPACKAGE.gdal_driver:
        _check_null_count(path, layer_info, int(shapely.is_missing(geometries).sum()))
    return VectorTable(layer_info["crs"], geometries, fields[0] if columns else None)


def _check_null_count(path: str, layer_info: dict[str, Any], null_count: int) -> None:
    """Raise `SourceError` for a GeoPackage with a corrupt geometry, which GDAL reads as a null one."""
    if not null_count:
        return
    column = layer_info["geometry_name"].replace('"', '""')
    _, _, null_wkb, _ = pyogrio.raw.read(path, layer=layer_info["layer_name"], columns=[], where=f'"{column}" IS NULL')
    corrupt_count = null_count - len(null_wkb)
    if corrupt_count > 0:
        raise SourceError(
            f"{path}: has {format_count(corrupt_count, 'feature')} with a corrupt geometry. Download or export the "
            "file again.",
            path=path,
        )


def _read_shapefile(path: str, layer_info: dict[str, Any], attribute: str | None, encoding: str | None) -> VectorTable:
    decoder = create_decoder(path, layer_info["encoding"], encoding) if attribute else None
    if decoder:
        raw_names = pyogrio.read_info(path, encoding=BYTE_ENCODING)["fields"]
        raw_name_by_name = {decoder.decode_name(raw_name): raw_name for raw_name in raw_names}
    else:
        raw_name_by_name = {name: name for name in layer_info["fields"]}
    columns = [raw_name_by_name[name] for name in _select_columns(path, attribute, list(raw_name_by_name))]
    _, record_indices, wkb, fields = pyogrio.raw.read(
        path, columns=columns, encoding=BYTE_ENCODING if decoder else None, return_fids=True, **_READ_OPTIONS
    )
    check_shapefile_complete(path, record_indices[~wkb.astype(np.bool_)])
    attribute_values = None
    if columns and decoder:
        attribute_values = decoder.decode_values(fields[0])
    elif columns:
        attribute_values = fields[0]
        check_header_encoding(path, attribute_values)
    return VectorTable(layer_info["crs"], _parse_geometries(path, wkb), attribute_values)


def _read_geojson(path: str, ogr_name: str, attribute: str | None, position_counts: IntArray) -> VectorTable:
    metadata, _, wkb, fields = pyogrio.raw.read(ogr_name, columns=[attribute] if attribute else [], **_READ_OPTIONS)
    geometries = _parse_geometries(path, wkb)
    check_features_complete(path, position_counts, shapely.get_num_coordinates(geometries))
    # Each call of pyogrio parses the entire file, so the field names are listed only if `attribute` is not one.
    if attribute and len(wkb) and not fields:
        columns = _select_columns(path, attribute, pyogrio.read_info(ogr_name)["fields"].tolist())
        _, _, _, fields = pyogrio.raw.read(ogr_name, columns=columns, **_READ_OPTIONS)
    return VectorTable(metadata["crs"], geometries, fields[0] if fields else None)


def _read_parquet(path: str, attribute: str | None) -> VectorTable:
    """Read GeoParquet with pyarrow, since pyogrio's wheels have no Parquet driver."""
    with require_extra("vector", path):
        from pyarrow import parquet
    with parquet.ParquetFile(path) as file:
        geo_metadata = json.loads((file.metadata.metadata or {}).get(b"geo", "{}"))
        geometry_column = geo_metadata.get("primary_column")
        column_metadata = geo_metadata.get("columns", {}).get(geometry_column, {})
        if column_metadata.get("encoding") != "WKB":
            raise SourceError(
                f"{path}: is not GeoParquet with WKB geometry. Write it with GeoPandas' `to_parquet`.", path=path
            )
        columns = _select_columns(path, attribute, file.schema_arrow.names)
        rows = file.read([geometry_column, *columns], use_threads=False)
    crs = column_metadata.get("crs", "OGC:CRS84")
    if isinstance(crs, dict):  # PROJJSON
        crs = json.dumps(crs)
    attribute_values = np.fromiter(rows[columns[0]].to_pylist(), object) if columns else None
    return VectorTable(crs, _parse_geometries(path, rows[geometry_column].to_numpy()), attribute_values)


def _parse_geometries(path: str, wkb: Array) -> Array:
    """Return the geometries, with None for a null one. Raise `SourceError` if one is present but unusable."""
    with np.errstate(invalid="ignore"):
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
    is_invalid = shapely.is_missing(geometries) & wkb.astype(np.bool_)
    coordinates, feature_indices = shapely.get_coordinates(geometries, return_index=True)
    is_invalid[feature_indices[~np.isfinite(coordinates).all(axis=1)]] = True
    if is_invalid.any():
        raise SourceError(
            f"{path}: the geometry of feature {is_invalid.argmax() + 1:,} is corrupt, has too few vertices, or has a "
            "coordinate that is not finite. Correct or delete that feature.",
            path=path,
        )
    return np.asarray(geometries)
