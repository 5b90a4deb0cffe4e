"""Parsing and naming coordinate reference systems, through GDAL and PROJ."""

import functools
import re

from rasterio.crs import CRS

from geoload.formats.gdal import create_gdal_environment

_OGC_URL_PREFIX = re.compile(r"^https?://(www\.)?(?=opengis\.net/def/crs)")
_ADDRESS = re.compile(r"[^\[{]*(://|/vsi)")  # A URL or a GDAL virtual path, unless it is inside WKT or PROJJSON.


@functools.lru_cache(maxsize=256)
def normalize_crs(text: str) -> str:
    """Return the authority code that matches a CRS exactly, or else its WKT. Raise `ValueError` if it is invalid."""
    with create_gdal_environment():
        crs = _create_crs(text)
        authority = crs.to_authority(confidence_threshold=100)
        return ":".join(authority) if authority else str(crs.to_wkt())


@functools.lru_cache(maxsize=256)
def parse_crs(text: str) -> CRS:
    """Return the shared rasterio object for a CRS. Raise `ValueError` if it is invalid."""
    return _create_crs(text)


def is_geographic(crs: str) -> bool:
    return bool(parse_crs(crs).is_geographic)


def _create_crs(text: str) -> CRS:
    """Parse `text`, rejecting an address, which GDAL would fetch."""
    # Without the scheme, GDAL resolves OGC's URLs of every version offline.
    text = _OGC_URL_PREFIX.sub("www.", text)
    if _ADDRESS.match(text):
        raise ValueError("the CRS is an address, and must be a code or WKT")
    return CRS.from_user_input(text)
