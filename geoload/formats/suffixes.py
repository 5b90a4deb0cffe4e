"""The file formats that geoload reads. Discovery, the allowed GDAL drivers and error messages derive from these.

To support another format that GDAL reads, add an entry to `RASTER_FORMATS` or `VECTOR_FORMATS`. Do not add a driver
that follows references to other files or URLs, such as VRT: the references would bypass all checks. A raster format
also needs a check in `geoload.formats.truncation`, since GDAL may read a truncated file without an error.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """How a format is recognized, and which GDAL driver reads it."""

    name: str  # The name in error messages.
    suffixes: tuple[str, ...]  # In lower case. They select files during discovery.
    gdal_driver: str | None  # None if the format is not read through GDAL.
    signatures: tuple[bytes, ...] = ()  # A file must start with one of these before GDAL may open it.


TIFF = FileFormat(
    name="TIFF",
    suffixes=(".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".btf"),
    gdal_driver="GTiff",
    signatures=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
)
JPEG_2000 = FileFormat(name="JPEG 2000", suffixes=(".jp2",), gdal_driver="JP2OpenJPEG", signatures=(b"\0\0\0\x0cjP  ",))
RASTER_FORMATS = (TIFF, JPEG_2000)

# A vector file that has none of the signatures is parsed as GeoJSON.
GEOJSON = FileFormat(name="GeoJSON", suffixes=(".geojson", ".json"), gdal_driver="GeoJSON")
GEOPACKAGE = FileFormat(name="GeoPackage", suffixes=(".gpkg",), gdal_driver="GPKG", signatures=(b"SQLite format 3\0",))
SHAPEFILE = FileFormat(
    name="Shapefile", suffixes=(".shp",), gdal_driver="ESRI Shapefile", signatures=(b"\0\0\x27\x0a",)
)
GEOPARQUET = FileFormat(name="GeoParquet", suffixes=(".parquet", ".geoparquet"), gdal_driver=None)
FLATGEOBUF = FileFormat(name="FlatGeobuf", suffixes=(".fgb",), gdal_driver="FlatGeobuf", signatures=(b"fgb\x03fgb",))
VECTOR_FORMATS = (GEOJSON, GEOPACKAGE, SHAPEFILE, GEOPARQUET, FLATGEOBUF)

RASTER_SUFFIXES = tuple(suffix for file_format in RASTER_FORMATS for suffix in file_format.suffixes)
TIFF_SUFFIXES = TIFF.suffixes
RASTER_DRIVERS = [file_format.gdal_driver for file_format in RASTER_FORMATS]
RASTER_FORMAT_NAMES = " or ".join(file_format.name for file_format in RASTER_FORMATS)  # For error messages.

VECTOR_SUFFIXES = tuple(suffix for file_format in VECTOR_FORMATS for suffix in file_format.suffixes)
VECTOR_DRIVERS = [file_format.gdal_driver for file_format in VECTOR_FORMATS]
VECTOR_SIGNATURES = tuple(signature for file_format in VECTOR_FORMATS for signature in file_format.signatures)

# Discovery reports files with these suffixes as omitted, where it ignores other unknown files.
_COMMON_RASTER_SUFFIXES = (".img", ".vrt", ".nc", ".hdf", ".h5", ".png", ".jpg", ".jpeg", ".ecw", ".sid", ".ntf")
UNSUPPORTED_RASTER_SUFFIXES = tuple(suffix for suffix in _COMMON_RASTER_SUFFIXES if suffix not in RASTER_SUFFIXES)

SIGNATURE_BYTES = 16  # The number of leading bytes of a file that are compared with the signatures.


def detect_raster_format(leading_bytes: bytes) -> FileFormat | None:
    """Return the raster format of a file that starts with `leading_bytes`, or None if no signature matches."""
    for file_format in RASTER_FORMATS:
        if leading_bytes.startswith(file_format.signatures):
            return file_format
    return None
