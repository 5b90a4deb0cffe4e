"""The discovered files of one layer, before any of them is opened."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.entries import FileEntry, SceneFields
from geoload.catalog.discovery.finder import FileFinder
from geoload.catalog.paths import resolve_path
from geoload.config.location import ConfigLocation
from geoload.config.model import LayerConfig, Quality
from geoload.config.presets import Preset, get_preset
from geoload.errors import SourceError
from geoload.filesystems.urls import redact_url
from geoload.formats.suffixes import RASTER_SUFFIXES, VECTOR_SUFFIXES
from geoload.model.band_names import normalize_band_name
from geoload.model.types import LayerKind
from geoload.utils.formatting import format_date
from geoload.utils.text import get_natural_sort_key


@dataclass(frozen=True, kw_only=True)
class LayerSource:
    """A layer's config and its file entries. Every later stage of cataloging takes one as its context."""

    name: str
    config: LayerConfig
    location: ConfigLocation
    finder: FileFinder
    preset: Preset
    quality: Quality | None  # From the config, or else from the preset.
    band_file_keys: list[str]  # The files of one acquisition, in band order. It is empty if one file has all bands.
    entries: list[FileEntry]
    quality_entries: list[FileEntry]

    @property
    def kind(self) -> LayerKind:
        return self.config.resolve_kind(self.name)

    @property
    def diagnostics(self) -> Diagnostics:
        return self.finder.diagnostics

    @property
    def all_entries(self) -> list[FileEntry]:
        """The entries of the bands, followed by those of the quality masks."""
        return [*self.entries, *self.quality_entries]

    @property
    def cache_key(self) -> list[str]:
        """The layer's absolute patterns, which identify its file in the header cache."""
        patterns = self.config.files or [self.config.stac or ""]
        return [redact_url(resolve_path(pattern, self.finder.base_directory)) for pattern in patterns]

    def select_scenes(self, scene_ids: Collection[str]) -> Self:
        """Return a copy without the entries of other scenes. Entries that are joined by footprint remain."""

        def filter_entries(entries: list[FileEntry]) -> list[FileEntry]:
            return [entry for entry in entries if entry.scene_id is None or entry.scene_id in scene_ids]

        return replace(self, entries=filter_entries(self.entries), quality_entries=filter_entries(self.quality_entries))

    def create_missing_file_error(
        self, scene_id: str | None, band_file_key: str | None = None, time: float | None = None
    ) -> SourceError:
        """Return the error for a scene that lacks this layer, or one of its band files."""
        if band_file_key:
            description = f"band {band_file_key}"
            hint = "Add it, or list only the `bands` that all scenes have."
        else:
            description = f"layer {self.name!r}"
            hint = "Add it, or list only the complete scenes in a `scenes` table."
        return self._create_missing_error(self.config.files, scene_id, band_file_key, time, description, hint)

    def create_missing_quality_error(self, quality: Quality, entry: FileEntry) -> SourceError:
        """Return the error for an acquisition that lacks its quality mask. `entry` is one of its files."""
        patterns = quality.files or self.config.files
        hint = "Add it, or give `quality` the key `optional: true` to leave such scenes unmasked."
        return self._create_missing_error(patterns, entry.scene_id, quality.band, entry.time, "its quality mask", hint)

    def _create_missing_error(
        self,
        patterns: list[str] | None,
        scene_id: str | None,
        band_file_key: str | None,
        time: float | None,
        description: str,
        hint: str,
    ) -> SourceError:
        owner = f"scene {scene_id!r}" if scene_id else f"layer {self.name!r}"
        if time is not None:
            description += f" on {format_date(time)}"
        message = f"{owner} has no file for {description}. {hint}"
        if not patterns:
            return SourceError(f"{self.location}: {message}", path=self.location.path)
        expected_path = self.finder.format_expected_path(patterns[0], scene_id, band_file_key)
        return SourceError(f"{expected_path}: {message}", path=expected_path)


def discover_layer(
    name: str, config: LayerConfig, location: ConfigLocation, finder: FileFinder, scene_fields: SceneFields | None
) -> LayerSource:
    """Find a layer's files, except `quality.files`. `scene_fields` is None for the first layer, which defines them."""
    preset = get_preset(config.preset, location.join_key("preset"))
    quality = config.quality if "quality" in config.explicit_keys else preset.quality
    quality_band = quality.band if quality else None
    if config.stac:
        from geoload.catalog.discovery.stac import find_stac_entries  # It needs the `stac` extra.

        address = resolve_path(config.stac, finder.base_directory)
        entries, band_file_keys = find_stac_entries(address, config, quality_band, location, finder.diagnostics)
        if scene_fields is not None and not any(entry.scene_id in scene_fields for entry in entries):
            # These items are not those of the first layer, so they are joined by footprint.
            entries = [replace(entry, scene_id=None, group_key=entry.scene_id or "") for entry in entries]
        is_quality_optional = False
    else:
        suffixes = VECTOR_SUFFIXES if config.is_vector else RASTER_SUFFIXES
        bands = _list_requested_bands(config, preset, quality_band)
        entries = finder.find_entries(config.files or [], location.join_key("files"), suffixes, bands, scene_fields)
        band_file_keys = _select_band_file_keys(entries, config, preset)
        # A preset's absent quality band is reported later, with a more specific error.
        is_quality_optional = quality is not None and (quality.optional or not config.quality)

    def is_quality_key(key: str | None) -> bool:
        return bool(key and quality_band and normalize_band_name(key) == normalize_band_name(quality_band))

    return LayerSource(
        name=name,
        config=config,
        location=location,
        finder=finder,
        preset=preset,
        quality=quality,
        band_file_keys=[key for key in band_file_keys if not is_quality_key(key)],
        entries=[entry for entry in entries if not is_quality_key(entry.band_file_key)],
        quality_entries=[
            replace(entry, is_optional=is_quality_optional) for entry in entries if is_quality_key(entry.band_file_key)
        ],
    )


def add_quality_files(source: LayerSource, scene_fields: SceneFields) -> LayerSource:
    """Return `source` with the entries of `quality.files`, which are removed from its bands if `{band}` matched too."""
    quality = source.quality
    if not quality or not quality.files:
        return source
    location = source.location.join_key("quality", "files")
    quality_entries = source.finder.find_entries(quality.files, location, RASTER_SUFFIXES, None, scene_fields)
    quality_addresses = {entry.address for entry in quality_entries}
    entries = [entry for entry in source.entries if entry.address not in quality_addresses]
    removed_keys = {entry.band_file_key for entry in source.entries} - {entry.band_file_key for entry in entries}
    return replace(
        source,
        entries=entries,
        band_file_keys=[key for key in source.band_file_keys if key not in removed_keys],
        quality_entries=[replace(entry, is_optional=quality.optional) for entry in quality_entries],
    )


def _list_requested_bands(config: LayerConfig, preset: Preset, quality_band: str | None) -> list[str] | None:
    """Return the values that `{band}` may have, or None if it may have any."""
    bands = config.bands or list(dict.fromkeys(band for band_set in preset.band_sets for band in band_set))
    if not bands:
        return None
    return [*bands, quality_band] if quality_band else bands


def _select_band_file_keys(entries: list[FileEntry], config: LayerConfig, preset: Preset) -> list[str]:
    """Return the values of `{band}` to read, in the order of `bands`, of the preset, or else in natural order."""
    # The first entry of a band determines its spelling.
    key_by_name = {
        normalize_band_name(entry.band_file_key): entry.band_file_key
        for entry in reversed(entries)
        if entry.band_file_key
    }
    if not key_by_name:
        return []
    return config.bands or preset.select_band_set(key_by_name) or sorted(key_by_name.values(), key=get_natural_sort_key)
