"""Checking the overview, mask and auxiliary files that GDAL opens together with a local raster.

GDAL opens these with any driver, so a VRT under such a name could read other files and URLs.
"""

import os
from pathlib import Path

from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from geoload.errors import SourceError
from geoload.formats.suffixes import RASTER_DRIVERS
from geoload.utils.regular_files import reject_special_file

_ERDAS_TAG = b"EHFA_HEADER_TAG"
_ERDAS_SIGNATURE = _ERDAS_TAG + b"\0"  # No driver of a text format reads past the zero byte.
_AUXILIARY_SUFFIXES = (".aux", ".AUX")
_RASTER_COMPANION_SUFFIXES = (".ovr", ".OVR", ".msk", ".MSK")


def check_companions(path: str) -> None:
    """Raise `SourceError` if GDAL would open a companion of `path` with a driver that geoload does not allow."""
    for prefix in (path, os.path.splitext(path)[0]):
        for suffix in _AUXILIARY_SUFFIXES:
            auxiliary_path = prefix + suffix
            if auxiliary_path != path and os.access(auxiliary_path, os.F_OK):
                _check_auxiliary_file(auxiliary_path)
    for suffix in _RASTER_COMPANION_SUFFIXES:
        if os.access(path + suffix, os.F_OK):
            _check_raster_companion(path + suffix)


def check_overview_reference(path: str, raster: DatasetReader) -> None:
    """Raise `SourceError` if the metadata of `raster` names an arbitrary file as its overviews."""
    if any(key.upper() == "OVERVIEW_FILE" for key in raster.tags(ns="OVERVIEWS")):
        raise SourceError(
            f"{path}: names another file as its overviews, which GDAL would open with any driver. Remove "
            "OVERVIEW_FILE from its .aux.xml, or copy it with `gdal_translate`.",
            path=path,
        )


def _check_auxiliary_file(path: str) -> None:
    """Raise `SourceError` for an `.aux` file that only resembles an ERDAS file. GDAL ignores one without the tag."""
    reject_special_file(path)
    signature = _read_signature(path)
    if signature and signature.upper().startswith(_ERDAS_TAG) and signature != _ERDAS_SIGNATURE:
        raise SourceError(f"{path}: starts with an invalid ERDAS signature. Delete or rename it.", path=path)


def _check_raster_companion(path: str) -> None:
    reject_special_file(path)
    check_companions(path)
    try:
        with DatasetReader(path, driver=RASTER_DRIVERS, sharing=False) as raster:
            check_overview_reference(path, raster)
    except RasterioError as error:
        # ArcGIS writes overviews in the ERDAS format, and an interrupted `gdaladdo` leaves an empty file.
        if _read_signature(path) not in (_ERDAS_SIGNATURE, b""):
            raise SourceError(
                f"{path}: is not a complete TIFF, and GDAL would open it with its raster. "
                "Restore, delete or rename it.",
                path=path,
            ) from error


def _read_signature(path: str) -> bytes | None:
    """Return the leading bytes of a file, or None if it cannot be read."""
    try:
        with Path(path).open("rb") as file:
            return file.read(len(_ERDAS_SIGNATURE))
    except OSError:
        return None
