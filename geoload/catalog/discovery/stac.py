"""Conversion of STAC items to file entries."""

import re

from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.products import ITEM_ID_PROPERTY
from geoload.catalog.discovery.stac_bands import list_asset_bands
from geoload.catalog.discovery.stac_documents import StacItem, read_linked_items
from geoload.config.location import ConfigLocation
from geoload.config.model import LayerConfig
from geoload.errors import ConfigError, SourceError
from geoload.filesystems.urls import redact_url
from geoload.formats.suffixes import RASTER_SUFFIXES
from geoload.utils.formatting import format_list, format_suggestion

RESOLUTION_SUFFIX = re.compile(r"_([0-9]+)m$")  # The end of an asset key such as B02_10m.
_PREVIEW_ROLES = frozenset({"thumbnail", "overview"})


def read_stac_items(address: str) -> list[StacItem]:
    """Return the distinct items below a catalog, collection, item or saved search. Asset addresses are absolute."""
    unique_items: dict[tuple[str, ...], StacItem] = {}
    for item in read_linked_items(address):  # Several pages or catalogs may list the same item.
        unique_items.setdefault((item.id, *(redact_url(asset.href) for asset in item.assets.values())), item)
    if not unique_items:
        raise SourceError(
            f"{redact_url(address)}: contains no STAC items. For an API, save the response to a search as JSON.",
            path=redact_url(address),
        )
    return list(unique_items.values())


def list_raster_asset_keys(item: StacItem) -> list[str]:
    """Return the keys of the assets that are rasters, except previews."""
    keys = []
    for key, asset in item.assets.items():
        is_raster = redact_url(asset.href).lower().endswith(RASTER_SUFFIXES) or "tiff" in (asset.media_type or "")
        if is_raster and _PREVIEW_ROLES.isdisjoint(asset.roles or ()):
            keys.append(key)
    return keys


def find_stac_entries(
    address: str, config: LayerConfig, quality_band: str | None, location: ConfigLocation, diagnostics: Diagnostics
) -> tuple[list[FileEntry], list[str]]:
    """Return an entry for each selected asset of each item, and the layer's band file keys.

    An item that has the asset `quality_band` gets an entry for it too.
    """
    items = read_stac_items(address)
    band_file_keys = config.assets or _infer_band_file_keys(address, items)
    requested_keys = dict.fromkeys(band_file_keys)
    if quality_band:
        requested_keys[quality_band] = None
    entries = []
    for item in items:
        scene_id, time = _get_scene_id_and_time(item, config.series_by, location)
        properties = item.properties | {ITEM_ID_PROPERTY: item.id}
        asset_key_by_name = _index_asset_keys(item)
        for band_file_key in requested_keys:
            asset_key = _select_asset_key(band_file_key, asset_key_by_name)
            if asset_key is not None:
                asset = item.assets[asset_key]
                band_name = RESOLUTION_SUFFIX.sub("", asset_key)
                entry = FileEntry(
                    address=asset.href,
                    scene_id=scene_id,
                    band_file_key=band_file_key,
                    time=time,
                    stac_bands=list_asset_bands(band_name, asset.href, asset.extra_fields, properties),
                    stac_properties=properties,
                )
                entries.append(entry)
            elif band_file_key != quality_band:
                message = (
                    f"{location.join_key('assets')}: item {item.id!r} has no asset {band_file_key!r}. "
                    f"{format_suggestion(band_file_key, list_raster_asset_keys(item))} "
                    '"a|b" selects the first that an item has.'
                )
                diagnostics.report_error(SourceError(message, path=redact_url(address)), scene_id)
    return entries, band_file_keys


def _index_asset_keys(item: StacItem) -> dict[str, str]:
    """Map each name that selects an asset to its key. `b02` selects the finest of `B02_10m` and `B02_20m`."""
    resolutions = {key: int(match[1]) for key in item.assets if (match := RESOLUTION_SUFFIX.search(key))}
    coarsest_first = sorted(resolutions, key=resolutions.__getitem__, reverse=True)
    key_by_name = {RESOLUTION_SUFFIX.sub("", key).casefold(): key for key in coarsest_first}
    return key_by_name | {key.casefold(): key for key in item.assets}


def _select_asset_key(band_file_key: str, asset_key_by_name: dict[str, str]) -> str | None:
    """Return the asset key for the first alternative of `band_file_key`, such as `lwir11|lwir`, that the item has."""
    for alternative in band_file_key.casefold().split("|"):
        asset_key = asset_key_by_name.get(alternative.strip())
        if asset_key is not None:
            return asset_key
    return None


def _infer_band_file_keys(address: str, items: list[StacItem]) -> list[str]:
    """Return a key that selects the only raster asset of each item. Raise `SourceError` if the choice is ambiguous."""
    keys_by_item = [list_raster_asset_keys(item) for item in items]
    distinct_keys = list(dict.fromkeys(key for keys in keys_by_item for key in keys))
    if all(len(keys) == 1 for keys in keys_by_item):
        return ["|".join(distinct_keys)]
    raise SourceError(
        f"{redact_url(address)}: its items have the raster assets {format_list(distinct_keys, 40) or 'none'}. Choose "
        "among them with `assets` in a config; `geoload init` writes one.",
        path=redact_url(address),
    )


def _get_scene_id_and_time(item: StacItem, series_by: str | None, location: ConfigLocation) -> tuple[str, float | None]:
    """Return the item's id and None, or else its `series_by` property and its time in POSIX seconds."""
    if series_by is None:
        return item.id, None
    if series_by not in item.properties:
        raise ConfigError(
            f"{location.join_key('series_by')}: item {item.id!r} has no such property. "
            f"{format_suggestion(series_by, item.properties)}",
            path=location.path,
        )
    date = item.datetime or item.common_metadata.start_datetime
    assert date  # pystac rejects an item that has neither.
    return str(item.properties[series_by]), date.timestamp()
