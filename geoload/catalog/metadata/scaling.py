"""The scale and offset of a band. Each comes from the first of the config, STAC, the file's tag and the preset."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.metadata.declared_values import DeclaredValues, resolve_band_patterns
from geoload.catalog.metadata.earth_search import get_offset_flag
from geoload.catalog.metadata.sentinel2 import Sentinel2Offsets
from geoload.errors import AmbiguousSourceError, ConfigError
from geoload.filesystems.urls import redact_url
from geoload.formats.headers import RasterHeader

IDENTITY_VALUES = {"scale": 1, "offset": 0}
# With a reflectance scale, an offset at or below this limit is in raw units by mistake.
_MAX_REFLECTANCE_SCALE = 0.01
_MAX_RAW_OFFSET = -100


class Scaling(NamedTuple):
    """The conversion of a band's raw values: `physical = raw * scale + offset`."""

    scale: float
    offset: float


@dataclass(frozen=True)
class ScalingConflict:
    """A band whose scale or offset is `value` in one file, and undeclared in another."""

    band: str
    value: float
    declared_path: str
    undeclared_path: str


class ScalingResolver:
    """Resolves the scaling of a layer's bands, and records which files declare it. A `key` is "scale" or "offset"."""

    def __init__(self, declared: DeclaredValues, bands: list[str]) -> None:
        source = declared.source
        self._source = source
        self._declared = declared
        # A variant's scales apply to the files whose name contains its substring.
        self._scales_by_substring = {
            substring: resolve_band_patterns(scales, bands) for substring, scales in source.preset.variants.items()
        }
        self._sentinel2_offsets = Sentinel2Offsets(source.entries) if source.preset.offset_from else None
        self._first_declarations: dict[tuple[str, str], tuple[float, str]] = {}  # (key, band) to (value, path).
        self._first_undeclared_paths: dict[tuple[str, str], str] = {}  # (key, band) to path.

    @property
    def depends_on_path(self) -> bool:
        """Whether the preset may give two files with equal tags different results."""
        return bool(self._scales_by_substring or self._sentinel2_offsets)

    def resolve_scaling(self, entry: FileEntry, header: RasterHeader, band: str, band_number: int) -> Scaling:
        """Return the scaling of `band`, which has the 1-based `band_number` in the file."""
        scale_tag = header.scales[band_number - 1]
        scale = self._get_declared_value("scale", entry, band, band_number, scale_tag)
        offset = self._get_declared_value("offset", entry, band, band_number, header.offsets[band_number - 1])
        # A file or an item that declares a scale omits an offset of 0.
        has_file_scale = scale_tag != 1 or any("scale" in fields for fields in entry.stac_bands)
        self._record_declaration("scale", entry, band, scale, is_implied=False)
        self._record_declaration("offset", entry, band, offset, is_implied=has_file_scale)
        if scale is None:
            scale = self._get_preset_scale(entry, header, band)
        if get_offset_flag(entry) and band not in self._declared.configured["offset"]:
            self._source.diagnostics.add_note(
                "Some STAC items declare that their offset is already applied, so offset 0 is used for them."
            )
            offset = 0
        if offset is None:
            offset = self._get_preset_offset(entry, header, band, scale)
        self._validate_scaling(entry, band, scale, offset)
        return Scaling(float(scale), float(offset))

    def find_conflict(self, key: str) -> ScalingConflict | None:
        """Return a band for which only some of the files resolved so far declare `key`."""
        for (undeclared_key, band), undeclared_path in self._first_undeclared_paths.items():
            if undeclared_key == key and (key, band) in self._first_declarations:
                value, declared_path = self._first_declarations[key, band]
                return ScalingConflict(band, value, declared_path, undeclared_path)
        return None

    def _get_declared_value(self, key: str, entry: FileEntry, band: str, band_number: int, tag: float) -> float | None:
        """Return the value of the config, STAC or the tag. GDAL reports an absent tag as the identity value."""
        settings = self._declared.configured[key]
        if band in settings:
            return self._declared.resolve_setting(key, entry, settings[band])
        stac_value = self._declared.get_stac_value(key, entry, band_number)
        if stac_value is None and tag != IDENTITY_VALUES[key]:
            return tag
        return stac_value

    def _record_declaration(self, key: str, entry: FileEntry, band: str, value: float | None, is_implied: bool) -> None:
        """Record for `find_conflict` whether a file declares `key`. An implied value is the identity, not missing."""
        if value is None and not is_implied and not self._source.preset.scale:
            self._first_undeclared_paths.setdefault((key, band), redact_url(entry.address))
        elif value is not None and value != IDENTITY_VALUES[key]:
            self._first_declarations.setdefault((key, band), (value, redact_url(entry.address)))

    def _get_preset_scale(self, entry: FileEntry, header: RasterHeader, band: str) -> float:
        if not self._source.preset.scale:
            return 1
        file_name = redact_url(entry.address).rpartition("/")[2]
        variants = [scales for substring, scales in self._scales_by_substring.items() if substring in file_name]
        for scales in (*variants, self._declared.preset["scale"]):
            if band in scales:
                scale: float = scales[band]
                if scale != 1:
                    _require_integer_dtype(entry, header)
                return scale
        location = self._source.location.join_key("preset")
        raise ConfigError(
            f"{location}: defines no band {band!r}. Name it as the product does "
            f"({', '.join(self._source.preset.scale)}), or give it a `scale` and an `offset`.",
            path=location.path,
        )

    def _get_preset_offset(self, entry: FileEntry, header: RasterHeader, band: str, scale: float) -> float:
        preset_offsets = self._declared.preset["offset"]
        offset: float = preset_offsets.get(band, 0)
        if self._sentinel2_offsets and band not in preset_offsets:
            raw_offset = self._sentinel2_offsets.find_raw_offset(entry, header.processing_baseline)
            if raw_offset is None:
                raise self._create_unknown_offset_error(entry)
            offset = raw_offset * scale
        if offset != 0:
            _require_integer_dtype(entry, header)
        return offset

    def _create_unknown_offset_error(self, entry: FileEntry) -> AmbiguousSourceError:
        location = self._source.location
        return AmbiguousSourceError(
            f"{location}: no metadata specifies whether the values in {redact_url(entry.address)} include "
            "Sentinel-2's offset of 1000. Set `offset: -0.1` if they do (processing baseline 04.00 or later, where "
            'even water is above 900), `offset: 0` if not (earlier, or harmonized), or `offset: "{offset}"` to take '
            "it from a `scenes` table.",
            location.join_key("offset").key,
            path=location.path,
        )

    def _validate_scaling(self, entry: FileEntry, band: str, scale: float, offset: float) -> None:
        if scale == 0 or not math.isfinite(scale + offset):
            path = redact_url(entry.address)
            raise ConfigError(
                f"{path}: band {band} would have scale {scale} and offset {offset}, which erase its values. In a "
                "config, set a finite, nonzero `scale` and a finite `offset`.",
                path=path,
            )
        if self._sentinel2_offsets and scale < _MAX_REFLECTANCE_SCALE and offset <= _MAX_RAW_OFFSET:
            location = self._source.location.join_key("offset")
            raise ConfigError(
                f"{location} is {offset:g}, but it is added after scaling. Write {offset * scale:g}.",
                path=location.path,
            )


def _require_integer_dtype(entry: FileEntry, header: RasterHeader) -> None:
    """Raise `ConfigError` for a file of floats, whose values may be physical already."""
    if header.dtype.startswith("float"):
        path = redact_url(entry.address)
        raise ConfigError(
            f"{path}: contains floats, and the preset's scale and offset are for the product's integers. Set both in "
            "the config: `scale: 1` and `offset: 0` if the values are physical already.",
            path=path,
        )
