"""Rejecting sidecars that GDAL would silently ignore, together with the mask, nodata or scale that they define."""

import codecs
import os
import re
from pathlib import Path
from xml.parsers import expat

from geoload.errors import SourceError, TransientError
from geoload.filesystems.http_requests import fetch_file
from geoload.filesystems.urls import is_url
from geoload.formats.sidecar_names import list_georeferencing_sidecars
from geoload.formats.source_file import SourceFile
from geoload.formats.truncation import check_raster_complete

_TIFF_BYTE_ORDER_MARK = re.compile(rb"^(II|MM)")
_RELEVANT_PAM_TAG = re.compile(rb"<(NoDataValue|Scale|Offset|SRS|GeoTransform|GCPList|Description|ColorInterp)\b")
# This matches a world file, a MapInfo file and the two text formats of RPCs.
_GEOREFERENCING = re.compile(
    rb"^(\s*[-+.,0-9][-+.,0-9eEdD]*+(\s|$)){6}|^!table|\b(lineOffset|LINE_OFF)\b", re.IGNORECASE
)
_MAX_REMOTE_SIDECAR_BYTES = 1 << 20


def check_sidecars(file: SourceFile, file_size: int) -> None:
    """Raise `SourceError` for a mask or `.aux.xml` that GDAL would not read. `file_size` is the raster's."""
    metadata_path = f"{file.path}.aux.xml"
    if is_url(file.address):
        mask_suffix = ".MSK" if os.path.splitext(file.path)[1].isupper() else ".msk"
        _reject_remote_sidecar(file, file_size, file.path + mask_suffix, _TIFF_BYTE_ORDER_MARK)
        _reject_remote_sidecar(file, file_size, metadata_path, _RELEVANT_PAM_TAG)
        return
    mask_paths = [f"{file.path}.msk", f"{file.path}.MSK"]
    _reject_case_mismatch(file, [metadata_path, *mask_paths])
    for mask_path in mask_paths:
        if os.path.lexists(mask_path):
            check_raster_complete(mask_path)
    if os.path.lexists(metadata_path):
        _check_well_formed_xml(metadata_path)


def reject_unread_georeferencing(file: SourceFile, file_size: int) -> None:
    """Raise `SourceError` if a raster in which GDAL found no georeferencing has a sidecar that holds some."""
    candidates = list_georeferencing_sidecars(file.path)
    if not is_url(file.address):
        _reject_case_mismatch(file, candidates)
        return
    for sidecar in candidates:
        _reject_remote_sidecar(file, file_size, sidecar, _GEOREFERENCING)


def _check_well_formed_xml(path: str) -> None:
    try:
        content = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
        expat.ParserCreate("latin-1").Parse(content, True)
    except (OSError, expat.ExpatError) as error:
        raise SourceError(
            f"{path}: is truncated or unreadable ({error}). It may define nodata or a scale. Restore or delete it.",
            path=path,
        ) from error


def _reject_case_mismatch(file: SourceFile, candidates: list[str]) -> None:
    """Raise `SourceError` for a sidecar whose name differs only in case from the `candidates` that GDAL opens."""
    for sidecar in file.sidecars:
        expected_paths = [candidate for candidate in candidates if candidate.lower() == sidecar.lower()]
        if expected_paths and not any(map(os.path.exists, expected_paths)):
            raise SourceError(
                f"{sidecar}: changes how {file.path} reads, but GDAL finds it in only some directories, because of "
                f"the case of its name. Rename it to {Path(expected_paths[0]).name}.",
                path=sidecar,
            )


def _reject_remote_sidecar(file: SourceFile, file_size: int, sidecar: str, content_pattern: re.Pattern[bytes]) -> None:
    """Raise `SourceError` if the remote file `sidecar` exists and matches `content_pattern`."""
    try:
        response = fetch_file(_get_sidecar_url(file, sidecar), 0, _MAX_REMOTE_SIDECAR_BYTES)
    except TransientError:
        raise
    except SourceError:  # Hosts respond with 400, 403 or 404 to a missing file, and to the signature of another file.
        return
    is_the_raster = response.file_size == file_size  # The query alone may select the file.
    if content_pattern.search(response.content) and not is_the_raster:
        raise SourceError(
            f"{sidecar}: changes how its raster reads, and remote sidecars are not opened. "
            "Download both, or merge it into the raster with `gdal_translate -of COG`.",
            path=sidecar,
        )


def _get_sidecar_url(file: SourceFile, sidecar: str) -> str:
    """Return the URL of `sidecar` with the raster's login and query."""
    if file.address.startswith("s3://"):
        return sidecar
    url, separator, query = file.address.partition("#")[0].partition("?")
    directory_url = url.rpartition("/")[0]
    sidecar_name = sidecar.rpartition("/")[2]
    return f"{directory_url}/{sidecar_name}{separator}{query}"
