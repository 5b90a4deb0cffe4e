"""Lookup of the scale, offset and nodata that the config, STAC or the preset declares for a band."""

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.tables.column_names import normalize_column_name
from geoload.catalog.tables.decimals import parse_number
from geoload.config.location import ConfigLocation
from geoload.errors import AmbiguousSourceError, ConfigError
from geoload.filesystems.urls import redact_url
from geoload.model.band_names import normalize_band_name
from geoload.utils.formatting import format_suggestion

_CONFIG_KEYS = ("scale", "offset", "nodata")
_PRESET_KEYS = (*_CONFIG_KEYS, "saturated")


def resolve_band_patterns[Value](
    value_by_pattern: Mapping[str, Value], bands: list[str], location: ConfigLocation | None = None
) -> dict[str, Value]:
    """Convert `{name or glob: value}` to `{band: value}`. A name overrides a glob, and a later glob an earlier one.

    With `location`, a pattern that matches no band is an error.
    """
    values_from_names: dict[str, Value] = {}
    values_from_globs: dict[str, Value] = {}
    for pattern, value in value_by_pattern.items():
        name_matches = [band for band in bands if normalize_band_name(band) == normalize_band_name(pattern)]
        glob_matches = [band for band in bands if fnmatchcase(band.casefold(), pattern.casefold())]
        if name_matches:
            values_from_names.update(dict.fromkeys(name_matches, value))
        elif glob_matches:
            values_from_globs.update(dict.fromkeys(glob_matches, value))
        elif location:
            raise ConfigError(
                f"{location}: {pattern!r} matches no band. {format_suggestion(pattern, bands)}", path=location.path
            )
    return values_from_globs | values_from_names


class DeclaredValues:
    """The values that a layer's config, STAC items and preset declare. A `key` is "scale", "offset" or "nodata".

    Attributes:
        configured: The config's settings, by key and then by band. A string is a reference to a table column.
        preset: The preset's values, by key and then by band. It also has the key "saturated".
    """

    def __init__(self, source: LayerSource, bands: list[str], product_bands: Mapping[str, str]) -> None:
        """`product_bands` has the preset's name for each band that was selected by a common name."""
        self.source = source
        self.configured: dict[str, dict[str, Any]] = {
            key: resolve_band_patterns(getattr(source.config, key), bands, source.location.join_key(key))
            for key in _CONFIG_KEYS
        }
        self.preset: dict[str, dict[str, Any]] = {}
        for key in _PRESET_KEYS:
            values = resolve_band_patterns(getattr(source.preset, key), [*bands, *product_bands.values()])
            values_by_common_name = {band: values[name] for band, name in product_bands.items() if name in values}
            self.preset[key] = values_by_common_name | values

    @property
    def uses_table(self) -> bool:
        """Whether any setting refers to a column of the `scenes` table."""
        settings = chain(
            self.configured["scale"].values(), self.configured["offset"].values(), *self.configured["nodata"].values()
        )
        return any(isinstance(setting, str) for setting in settings)

    def resolve_setting(self, key: str, entry: FileEntry, setting: float | str | None) -> float | None:
        """Return the value of a config setting for `entry`. A `{column}` is read from its scene's row."""
        if not isinstance(setting, str):
            return setting
        table = self.source.finder.table
        location = self.source.location.join_key(key)
        if not table or entry.scene_id is None:
            raise ConfigError(
                f"{location} is {setting!r}, which needs a `scenes` table and files with a {{scene}}.",
                path=location.path,
            )
        column = normalize_column_name(setting.strip("{}"))
        if column not in table.columns:
            raise ConfigError(
                f"{location}: {table.path} has no column {column!r}. {format_suggestion(column, table.columns)}",
                path=location.path,
            )
        cell = table.get_number_text(entry.scene_id, column)
        if key == "nodata" and cell.lower() == "none":
            return None
        if key == "nodata" and cell.lower() == "nan":
            return math.nan
        value = parse_number(cell)
        if value is None:
            raise ConfigError(
                f"{table.format_row_location(entry.scene_id)}: {column} is {cell!r}. Write a number such as -0.1.",
                path=table.path,
            )
        return value

    def get_stac_value(self, key: str, entry: FileEntry, band_number: int) -> float | None:
        """Return STAC's value for the 1-based `band_number`. The last STAC band also describes all later bands."""
        if not entry.stac_bands:
            return None
        band_index = min(band_number, len(entry.stac_bands)) - 1
        value = entry.stac_bands[band_index].get(key)
        if value is None:
            return None
        try:
            return float(value)
        except (TypeError, ValueError):
            path = redact_url(entry.address)
            example = ", as in `[none, 0]`" if key == "nodata" else ""
            raise AmbiguousSourceError(
                f"{path}: its STAC {key} is {value!r}, not one number. Set `{key}` in a config{example}.",
                self.source.location.join_key(key).key,
                path=path,
            ) from None
