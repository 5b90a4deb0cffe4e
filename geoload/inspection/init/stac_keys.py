"""The config entries of a layer that a STAC catalog's items suggest."""

import re
from collections import Counter
from typing import TYPE_CHECKING

from geoload.catalog.metadata.file_names import BAND_WORDS
from geoload.config.presets import load_presets
from geoload.errors import GeoloadError, SourceError
from geoload.formats.header_reader import read_header
from geoload.formats.source_file import SourceFile
from geoload.formats.suffixes import RASTER_FORMAT_NAMES
from geoload.inspection.init.config_template import ConfigEntry
from geoload.inspection.init.image_keys import TRUE_COLOR_ENTRY, is_true_color
from geoload.utils.formatting import format_list
from geoload.utils.text import get_natural_sort_key

if TYPE_CHECKING:
    import pystac

_COMMON_BAND_NAMES = (  # In order of wavelength.
    *("coastal", "blue", "green", "red", "rededge", "rededge1", "rededge2", "rededge3", "nir", "nir08", "nir09"),
    *("cirrus", "swir16", "swir22", "lwir11", "lwir", "lwir12"),
)
_ORDERED_BAND_NAMES = (*_COMMON_BAND_NAMES, "vv", "vh", "hh", "hv")
_THERMAL_KEYS = ("lwir11", "lwir")  # The first is used by Landsat 8 and 9, and the second by Landsat 4 to 7.
_PRODUCT_PROPERTIES = ("platform", "constellation", "s2:product_type", "product:type", "landsat:correction")
_MAX_LISTED_ASSET_COUNT = 30


def guess_stac_entries(address: str) -> list[ConfigEntry]:
    """Return a layer's `assets`, and its `preset`, `quality` or `bands`, for the STAC document at `address`."""
    # This module needs the `stac` extra.
    from geoload.catalog.discovery.stac import RESOLUTION_SUFFIX, list_raster_asset_keys, read_stac_items

    items = read_stac_items(address)
    keys_by_item = [list_raster_asset_keys(item) for item in items]
    all_keys = dict.fromkeys(key for keys in keys_by_item for key in keys)
    if not all_keys:
        raise SourceError(
            f"{address}: its items have no {RASTER_FORMAT_NAMES} assets. Pass a directory of imagery.", path=address
        )
    reason = f"the items have the raster assets {format_list(all_keys, _MAX_LISTED_ASSET_COUNT)}"
    names_by_item = [{RESOLUTION_SUFFIX.sub("", key) for key in keys} for keys in keys_by_item]
    band_names = _list_bands(names_by_item)
    if band_names:
        asset_names = {name.casefold() for names in names_by_item for name in names}
        return [ConfigEntry("assets", band_names, reason), *_guess_product_entries(items, asset_names)]
    selected_keys = _select_covering_keys(keys_by_item)
    entries = [ConfigEntry("assets", ["|".join(selected_keys)], reason)]
    if _is_true_color_asset(items, selected_keys[0]):
        entries.append(TRUE_COLOR_ENTRY)
    return entries


def _list_bands(names_by_item: list[set[str]]) -> list[str]:
    """Return the spectral bands that every item has, in the order of their wavelengths or numbers."""
    shared_names = set.intersection(*names_by_item)
    band_names = [
        name
        for name in shared_names
        if name.casefold() in _COMMON_BAND_NAMES or re.fullmatch(BAND_WORDS, name, re.IGNORECASE)
    ]
    band_names.sort(key=_get_band_sort_key)
    if shared_names.isdisjoint(_THERMAL_KEYS) and all(names.intersection(_THERMAL_KEYS) for names in names_by_item):
        band_names.append("|".join(_THERMAL_KEYS))
    return band_names


def _get_band_sort_key(name: str) -> tuple[int, object]:
    index = len(_ORDERED_BAND_NAMES)
    if name.casefold() in _ORDERED_BAND_NAMES:
        index = _ORDERED_BAND_NAMES.index(name.casefold())
    return index, get_natural_sort_key(name)


def _select_covering_keys(keys_by_item: list[list[str]]) -> list[str]:
    """Return a few asset keys, the most frequent first, such that every item with rasters has one of them."""
    selected_keys = []
    uncovered_items = [keys for keys in keys_by_item if keys]
    while uncovered_items:
        ((selected_key, _),) = Counter(key for keys in uncovered_items for key in keys).most_common(1)
        selected_keys.append(selected_key)
        uncovered_items = [keys for keys in uncovered_items if selected_key not in keys]
    return selected_keys


def _is_true_color_asset(items: list["pystac.Item"], key: str) -> bool:
    """Return whether the first asset with `key` is readable and tags its bands red, green and blue."""
    asset = next(item.assets[key] for item in items if key in item.assets)
    try:
        return is_true_color(read_header(SourceFile.from_address(asset.href)))
    except GeoloadError:
        return False


def _guess_product_entries(items: list["pystac.Item"], asset_names: set[str]) -> list[ConfigEntry]:
    """Return the preset that fits every item, or else the cloud mask that they have."""
    preset_names = {_guess_preset_name(item, asset_names) for item in items}
    preset_name = preset_names.pop() if len(preset_names) == 1 else None
    if preset_name:
        return [ConfigEntry("preset", preset_name, f"the items are {preset_name} products")]
    landsat_quality = load_presets()["landsat-c2-l2"].quality
    if "qa_pixel" in asset_names and landsat_quality:
        rules = landsat_quality.to_mapping()
        return [ConfigEntry("quality", rules, "Landsat's fill, clouds and shadows")]
    return []


def _guess_preset_name(item: "pystac.Item", asset_names: set[str]) -> str | None:
    """Return the preset of the product that an item's id, collection and properties name."""
    extensions = {key.partition(":")[0] + ":" for key in item.properties if ":" in key}
    properties = [str(item.properties.get(key, "")) for key in _PRODUCT_PROPERTIES]
    description = " ".join([item.id, item.collection_id or "", *properties, *extensions]).casefold()
    if description.startswith("hls."):
        return "hls"
    if re.search(r"landsat|^l[ceot]0[4-9]_", description):
        return "landsat-c2-l2" if re.search(r"l2s[pr]|c2-?l2", description) else None
    if re.search(r"sentinel.?2|^s2[a-d]_| s2:", description) or "scl" in asset_names:
        is_level_2 = "scl" in asset_names or re.search(r"l2a|msi2a", description)
        return "sentinel-2-l2a" if is_level_2 else "sentinel-2-l1c"
    return None
