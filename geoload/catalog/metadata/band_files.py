"""The names and the band numbers that each of an acquisition's files contributes to its layer."""

from dataclasses import dataclass, replace

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.metadata.acquisitions import Acquisition, normalize_band_file_key
from geoload.catalog.metadata.alpha_bands import find_alpha_masks
from geoload.catalog.metadata.bands import are_default_names, match_bands
from geoload.catalog.metadata.headers import OpenedRasters
from geoload.errors import LayoutError
from geoload.formats.headers import RasterHeader
from geoload.formats.source_file import SourceFile
from geoload.model.band_names import normalize_band_name
from geoload.utils.formatting import format_list


@dataclass(frozen=True)
class BandFileLayout:
    """The bands of the files that have one band file key, across all acquisitions."""

    band_names: list[str]
    band_numbers: dict[SourceFile, list[int]]  # The 1-based number of each of `band_names`. Rejected files are absent.
    alpha_band_numbers: dict[SourceFile, int]  # It has only the files whose alpha band is read as a mask.


def resolve_band_layouts(
    source: LayerSource, band_file_keys: list[str | None], acquisitions: list[Acquisition], opened: OpenedRasters
) -> list[BandFileLayout]:
    """Return the layout for each of `band_file_keys`, and report the files that are inconsistent with it."""
    entry_lists = [[acquisition[index] for acquisition in acquisitions] for index in range(len(band_file_keys))]
    # Landsat's sensors number their bands differently, so in a mix of them only the assets' keys name the bands.
    has_mixed_stac_names = any(
        source.preset.get_product_band(key) and len({_get_stac_name(entry) for entry in entries}) > 1
        for key, entries in zip(band_file_keys, entry_lists, strict=True)
    )
    layouts = [
        _resolve_layout(source, key, entries, opened, has_mixed_stac_names)
        for key, entries in zip(band_file_keys, entry_lists, strict=True)
    ]
    band_names = [name for layout in layouts for name in layout.band_names]
    if source.config.stac and source.config.bands and len(layouts) > 1:
        new_names = iter(_validate_new_asset_names(source, source.config.bands, band_names))
        return [replace(layout, band_names=[next(new_names) for _ in layout.band_names]) for layout in layouts]
    if len(set(map(normalize_band_name, band_names))) < len(band_names):
        raise LayoutError(
            f"{source.location}: two of the bands {format_list(band_names)} have the same name. Set `bands`.",
            path=source.location.path,
        )
    return layouts


def _resolve_layout(
    source: LayerSource,
    band_file_key: str | None,
    entries: list[FileEntry],
    opened: OpenedRasters,
    has_mixed_stac_names: bool,
) -> BandFileLayout:
    headers = {}
    for entry in entries:
        file, header = opened[entry.address]
        headers[file] = _apply_stac_names(entry, header) if entry.stac_bands else header
    band_counts = sorted(header.band_count for header in headers.values())
    median_band_count = band_counts[len(band_counts) // 2]
    stac_name = None if has_mixed_stac_names else _get_stac_name(entries[0])
    declared_names = _get_declared_names(source, band_file_key, median_band_count, stac_name)

    def reject_file(file: SourceFile, error: LayoutError) -> None:
        scene_ids = [entry.scene_id for entry in entries if opened[entry.address].file == file]
        source.diagnostics.report_error(error, *scene_ids)

    alpha_band_numbers = find_alpha_masks(headers, declared_names)
    band_names, band_numbers = match_bands(
        headers, alpha_band_numbers, declared_names, reject_file, require_same_dtype=source.kind != "classes"
    )
    if are_default_names(band_names) and band_file_key and len(source.band_file_keys) > 1:
        band_names = [f"{_get_first_alternative(band_file_key)}_{name}" for name in band_names]
    if are_default_names(band_names) and source.preset.band_sets:
        first_file = next(iter(headers))
        raise LayoutError(
            f"{first_file}: does not name its {len(band_names)} bands, and a preset does not infer their order. "
            "List them in `bands`, or put {band} in the template if each band has a separate file.",
            path=first_file,
        )
    return BandFileLayout(band_names, band_numbers, alpha_band_numbers)


def _get_declared_names(
    source: LayerSource, band_file_key: str | None, band_count: int, stac_name: str | None
) -> list[str] | None:
    """Return the band names that override the files' descriptions, or None if the descriptions apply."""
    has_all_bands = len(source.band_file_keys) < 2 and (band_file_key is None or source.config.stac)
    stack_names = source.config.bands or source.preset.stack
    if has_all_bands and stack_names:
        return stack_names
    if band_count != 1:
        return None
    if stac_name is not None:
        return [stac_name]
    if band_file_key:
        return [_get_first_alternative(band_file_key)]
    return None if source.kind == "image" else ["1"]


def _get_first_alternative(band_file_key: str) -> str:
    return band_file_key.partition("|")[0]


def _get_stac_name(entry: FileEntry) -> str | None:
    """Return the name that STAC gives the file's first band, if any."""
    if entry.stac_bands and "name" in entry.stac_bands[0]:
        return str(entry.stac_bands[0]["name"])
    return None


def _apply_stac_names(entry: FileEntry, header: RasterHeader) -> RasterHeader:
    """Return `header` with STAC's names as its descriptions, if STAC names every band except a final alpha band."""
    names: list[str | None] = [str(band["name"]) for band in entry.stac_bands if "name" in band]
    if names and header.alpha_band_number == len(names) + 1:
        names.append(None)
    if len(names) != header.band_count:
        return header
    return replace(header, descriptions=names)


def _validate_new_asset_names(source: LayerSource, configured_names: list[str], band_names: list[str]) -> list[str]:
    """Return the names with which `bands` replaces the `band_names` of several STAC assets."""
    location = source.location.join_key("bands")
    quality_key = normalize_band_file_key(source.quality.band) if source.quality else None
    new_names = [name for name in configured_names if normalize_band_file_key(name) != quality_key]
    if len(new_names) != len(band_names):
        raise LayoutError(
            f"{location}: names {len(new_names)} bands, and the assets have {len(band_names)}.", path=location.path
        )
    old_keys = [normalize_band_name(name) for name in band_names]
    for new_key, old_key in zip(map(normalize_band_name, new_names), old_keys, strict=True):
        if new_key != old_key and new_key in old_keys:
            raise LayoutError(
                f"{location}: would swap the names of the assets' bands, {format_list(band_names)}. "
                "Set the order with `assets`.",
                path=location.path,
            )
    return new_names
