"""The config entries of an image layer that its files suggest."""

import re

from geoload.catalog.metadata.file_names import split_at_band
from geoload.config.presets import Preset, load_presets
from geoload.formats.headers import RasterHeader
from geoload.formats.source_file import SourceFile
from geoload.inspection.init.config_template import ConfigEntry
from geoload.inspection.init.distinct_values import MAX_LISTED_VALUE_COUNT, sample_distinct_values
from geoload.inspection.init.file_groups import FileGroup
from geoload.inspection.init.listing import DirectoryListing
from geoload.model.band_names import normalize_band_name
from geoload.utils.formatting import format_list, format_number

TRUE_COLOR_ENTRY = ConfigEntry("bands", ["R", "G", "B"], "the files tag their bands red, green and blue")
_PRESET_NAME_BY_QUALITY_BAND = {"scl": "sentinel-2-l2a", "qa_pixel": "landsat-c2-l2", "fmask": "hls"}
_MAX_NAMED_BAND_COUNT = 32
_EUROSAT_BAND_COUNT = 13


def guess_image_entries(group: FileGroup, listing: DirectoryListing, has_quality_files: bool) -> list[ConfigEntry]:
    """Return a layer's `preset`, `bands`, `quality` and `scale`. `has_quality_files` means a separate cloud mask."""
    quality_paths = {path for path in group.paths if group.quality_band and _get_band(path) == group.quality_band}
    headers = [listing.headers[path] for path in group.paths if path not in quality_paths or not group.bands]
    entries = []
    preset = None
    preset_name = _guess_preset_name(group, headers[0])
    if preset_name:
        preset = load_presets()[preset_name]
        entries.append(ConfigEntry("preset", preset_name, f"the files are named like {preset_name}"))

    if group.bands:
        if not _has_preset_bands(group, preset):
            entries.append(ConfigEntry("bands", group.bands, "one file a band; channels come in this order"))
    elif not preset:
        entries += _guess_stacked_band_names(headers)

    if preset and preset.quality:
        if not group.quality_band and not has_quality_files:
            reason = f"there is no {preset.quality.band} band: add it and delete this line, or leave clouds unmasked"
            entries.append(ConfigEntry("quality", "none", reason, is_undecided=True))
    elif group.quality_band:
        quality_files = listing.get_raster_files(sorted(quality_paths))
        rules = _guess_quality_rules(group, group.quality_band, len(quality_files))
        entries.append(create_quality_entry(rules, group.quality_band, quality_files))

    if not (preset and preset.scale) and _may_be_unscaled_reflectance(group, headers[0]):
        reason = "0.0001 if the values are reflectance times 10,000, or 1 to keep them as they are"
        entries.append(ConfigEntry("scale", 0.0001, reason, is_undecided=True))
    return entries


def create_quality_entry(rules: dict[str, object], mask_name: str, files: list[SourceFile]) -> ConfigEntry:
    """Return the undecided entry for a cloud mask, with the values that a sample of its `files` holds.

    Unless `rules` say what to drop, the example drops every value but 0.
    """
    sampled_values = sample_distinct_values(files, exclude_nodata=False)
    if "drop" not in rules and "bits" not in rules:
        nonzero_values = [value for value in sampled_values if value != 0]
        rules = rules | {"drop": nonzero_values[:MAX_LISTED_VALUE_COUNT] or [1]}
    values_text = format_list(map(format_number, sampled_values), MAX_LISTED_VALUE_COUNT)
    reason = (
        f"{mask_name} looks like a cloud mask, and a sample of it holds the values {values_text}: "
        "list those to drop, or write `none` to mask nothing"
    )
    return ConfigEntry("quality", rules, reason, is_undecided=True)


def is_true_color(header: RasterHeader) -> bool:
    """Return whether a file has exactly three bands, tagged red, green and blue."""
    return header.color_interpretations == ["red", "green", "blue"]


def _get_band(path: str) -> str | None:
    parts = split_at_band(path)
    if not parts:
        return None
    _, band, _ = parts
    return band


def _has_preset_bands(group: FileGroup, preset: Preset | None) -> bool:
    """Return whether `preset` would select exactly the bands of `group`."""
    preset_bands = preset.select_band_set(group.bands) if preset else None
    if not preset_bands:
        return False
    return set(map(normalize_band_name, preset_bands)) == set(map(normalize_band_name, group.bands))


def _guess_quality_rules(group: FileGroup, quality_band: str, quality_file_count: int) -> dict[str, object]:
    """Return the rules of the preset that knows `quality_band`, made optional if some scenes lack that band."""
    rules: dict[str, object] = {}
    preset = load_presets().get(_PRESET_NAME_BY_QUALITY_BAND.get(quality_band.lower(), ""))
    if preset and preset.quality:
        rules = preset.quality.to_mapping()
    rules["band"] = quality_band
    files_per_scene = len(group.bands) + 1
    if quality_file_count * files_per_scene < len(group.paths):
        rules["optional"] = True
    return rules


def _may_be_unscaled_reflectance(group: FileGroup, header: RasterHeader) -> bool:
    band_count = max(len(group.bands), header.band_count)
    return header.dtype in ("uint16", "int16") and band_count > 2 and set(header.scales) == {1}


def _guess_preset_name(group: FileGroup, header: RasterHeader) -> str | None:
    """Return the preset of the product whose file and band names `group` has."""
    path = group.first_path
    if not group.bands:
        is_naip = header.band_count == 4 and re.search(r"(^|/)m_[0-9]{7}_[ns][ew]_", path)
        return "naip" if is_naip else None
    band_names = set(map(normalize_band_name, group.bands))
    if band_names <= {"vv", "vh", "hh", "hv"}:
        return "sentinel-1" if re.search(r"(?<![a-z])s1|sentinel", path, re.IGNORECASE) else None
    if header.dtype.startswith("float"):
        return None
    if all(re.fullmatch("s[rt]_b[0-9]+", name) for name in band_names):
        return "landsat-c2-l2"
    if "HLS." in path:
        return "hls"
    has_sentinel_2_name = re.search("S2[A-D]_|MSIL|T[0-9]{2}[A-Z]{3}_[0-9]{8}T", path)
    if "b8a" in band_names or group.quality_band == "SCL" or has_sentinel_2_name:
        return "sentinel-2-l1c" if "b10" in band_names or "L1C" in path else "sentinel-2-l2a"
    return None


def _guess_stacked_band_names(headers: list[RasterHeader]) -> list[ConfigEntry]:
    """Return the `bands` entry, if one is useful, for files that each hold all bands."""
    first_header = headers[0]
    band_count = first_header.band_count
    if first_header.alpha_usage == "mask":
        color_count = band_count - 1
        band_names = ["R", "G", "B"] if color_count == 3 else _number_bands(color_count)
        return [ConfigEntry("bands", band_names, "the last band is alpha, and masks the others")]
    if any(first_header.descriptions):
        return _complete_band_descriptions(headers)
    if is_true_color(first_header):
        return [TRUE_COLOR_ENTRY]
    if 1 < band_count <= _MAX_NAMED_BAND_COUNT:
        reason = f"the files do not name their {band_count} bands: name them in their stored order"
        if band_count == _EUROSAT_BAND_COUNT:
            reason += " (EuroSAT has B8A last)"
        return [ConfigEntry("bands", _number_bands(band_count), reason, is_optional=True)]
    return []


def _complete_band_descriptions(headers: list[RasterHeader]) -> list[ConfigEntry]:
    """Return an entry with the most complete band names, if the files differ and some leave a band unnamed."""
    all_descriptions = [header.descriptions for header in headers]
    has_unnamed_band = any(None in descriptions for descriptions in all_descriptions)
    if not has_unnamed_band or len(set(map(tuple, all_descriptions))) == 1:
        return []
    best_descriptions = max(all_descriptions, key=lambda descriptions: len(set(descriptions) - {None}))
    band_names = [name or str(band_number) for band_number, name in enumerate(best_descriptions, 1)]
    return [ConfigEntry("bands", band_names, "some files leave a band unnamed")]


def _number_bands(band_count: int) -> list[str]:
    return [f"B{band_number}" for band_number in range(1, band_count + 1)]
