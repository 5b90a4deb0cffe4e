"""Presets: the band names, scale, offset, nodata and quality mask of known products. The data is in presets.yaml."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Literal

from geoload.config.location import ConfigLocation
from geoload.config.model import Quality
from geoload.errors import ConfigError
from geoload.model.band_names import normalize_band_name
from geoload.model.sensors import find_sensor, list_conflicting_bands
from geoload.utils.formatting import format_list, format_suggestion


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The defaults for one product. The header of presets.yaml describes the fields."""

    band_sets: list[list[str]] = field(default_factory=list)
    stack: list[str] | None = None
    common_names: dict[str, str] = field(default_factory=dict)
    scale: dict[str, float] = field(default_factory=dict)
    variants: dict[str, dict[str, float]] = field(default_factory=dict)
    offset: dict[str, float] = field(default_factory=dict)
    offset_from: Literal["sentinel-2"] | None = None
    nodata: dict[str, float | None] = field(default_factory=dict)
    saturated: dict[str, float | None] = field(default_factory=dict)
    quality: Quality | None = None

    def check_compatible_sensors(self, paths: list[str], bands: list[str], location: ConfigLocation) -> None:
        """Raise `ConfigError` if `paths` are from sensors in which some of `bands` have different wavelengths."""
        if not self.band_sets:
            return
        path_by_sensor = {find_sensor([path]): path for path in reversed(paths)}
        for sensor, other_sensor in combinations(path_by_sensor, 2):
            conflicting_bands = list_conflicting_bands(bands, sensor, other_sensor)
            if conflicting_bands:
                raise ConfigError(
                    f"{location}: {path_by_sensor[sensor]} and {path_by_sensor[other_sensor]} are from sensors in "
                    f"which {format_list(conflicting_bands)} are not the same wavelengths. Restrict the template to "
                    "one sensor, omit those bands, or select STAC assets by common name, such as `red`.",
                    path=location.path,
                )

    def get_product_band(self, band_file_key: str | None) -> str | None:
        """Return the product's band name for a key that is a common name, such as `red` or `lwir11|lwir`."""
        for alternative in (band_file_key or "").casefold().split("|"):
            band = self.common_names.get(alternative.strip())
            if band is not None:
                return band
        return None

    def select_band_set(self, available_bands: Collection[str]) -> list[str] | None:
        """Return the shortest of the band sets that contain the largest number of `available_bands`."""
        available_names = set(map(normalize_band_name, available_bands))

        def score_band_set(bands: list[str]) -> tuple[int, int]:
            match_count = len(available_names.intersection(map(normalize_band_name, bands)))
            return match_count, -len(bands)

        return max(self.band_sets, key=score_band_set, default=None)


@functools.cache
def load_presets() -> dict[str, Preset]:
    """Return all presets, by name."""
    # A source without a config does not need these.
    import yaml
    from pydantic import TypeAdapter

    fields_by_name = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return TypeAdapter(dict[str, Preset]).validate_python(fields_by_name, extra="forbid")


def get_preset(name: str | None, location: ConfigLocation) -> Preset:
    """Return the preset `name`, or an empty preset for None. Raise `ConfigError` if the name is unknown."""
    if name is None:
        return Preset()
    presets = load_presets()
    if name.lower() not in presets:
        raise ConfigError(f"{location} is {name!r}. {format_suggestion(name, presets)}", path=location.path)
    return presets[name.lower()]
