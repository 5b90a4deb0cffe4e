"""The nodata values of a band. Those of the config, STAC, the file's tag and the preset accumulate."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.metadata.declared_values import DeclaredValues
from geoload.errors import ConfigError
from geoload.formats.headers import RasterHeader

_FLOAT64_INTEGER_LIMIT = 2**53  # float64 represents every integer of smaller magnitude exactly.


@dataclass(frozen=True)
class BandNodata:
    """The values that mark invalid pixels in one band of a file."""

    primary_value: float | None  # The value of highest precedence, or None if no pixel can equal it.
    extra_values: list[float]
    ignores_tag: bool  # Whether the config's `nodata` includes `none`.


@functools.lru_cache(maxsize=256)
def is_representable(dtype: str, value: float | None) -> bool:
    """Return whether a pixel of `dtype` can equal `value`. NaN and infinities are always invalid, and give False."""
    if value is None or not math.isfinite(value):
        return False
    if np.dtype(dtype).kind == "f":
        return abs(value) <= float(np.finfo(dtype).max)
    return bool(value == int(value) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)


def has_exact_nodata_tag(header: RasterHeader) -> bool:
    """Return whether the tag of a 64-bit integer file is exact as a float. If not, only GDAL's mask can apply it."""
    tag = header.nodata[0]
    return tag is not None and abs(tag) < _FLOAT64_INTEGER_LIMIT


def resolve_nodata(
    declared: DeclaredValues, entry: FileEntry, header: RasterHeader, band: str, band_number: int
) -> BandNodata:
    """Return the nodata values of `band`, which has the 1-based `band_number` in the file."""
    candidates = _list_configured_values(declared, entry, header.dtype, band)
    ignores_tag = None in candidates
    if not ignores_tag:
        candidates += _list_metadata_values(declared, entry, header, band, band_number)
    primary_value = candidates[0] if is_representable(header.dtype, candidates[0]) else None
    values = {value for value in candidates if value is not None and is_representable(header.dtype, value)}
    return BandNodata(primary_value, sorted(value for value in values if value != primary_value), ignores_tag)


def _list_configured_values(declared: DeclaredValues, entry: FileEntry, dtype: str, band: str) -> list[float | None]:
    """Return the config's values for `band`, with None for `none`."""
    values: list[float | None] = []
    for setting in declared.configured["nodata"].get(band, []):
        value = declared.resolve_setting("nodata", entry, setting)
        if value is None or np.dtype(dtype).kind == "f" or is_representable(dtype, value):
            values.append(value)
        elif not (isinstance(setting, str) and math.isnan(value)):  # A table may cover files of any dtype.
            location = declared.source.location.join_key("nodata")
            raise ConfigError(
                f"{location} is {value}, which no {dtype} pixel can equal. Correct it.", path=location.path
            )
    return values


def _list_metadata_values(
    declared: DeclaredValues, entry: FileEntry, header: RasterHeader, band: str, band_number: int
) -> list[float | None]:
    """Return the values of STAC and the tag, or else the preset's, followed by the preset's saturated value."""
    stac_value = declared.get_stac_value("nodata", entry, band_number)
    tag = header.nodata[band_number - 1]
    saturated_value = declared.preset["saturated"].get(band)
    if header.mask_kind == "wide nodata":
        return [stac_value, tag if has_exact_nodata_tag(header) else None, saturated_value]
    if stac_value is not None:
        return [stac_value, tag, saturated_value]
    if tag is not None:
        return [tag, saturated_value]
    return [declared.preset["nodata"].get(band), saturated_value]
