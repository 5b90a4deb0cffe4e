"""The name, scale, offset and nodata of each band of a STAC asset."""

from collections.abc import Mapping, Sequence
from typing import Any

from geoload.errors import SourceError
from geoload.filesystems.urls import redact_url

type StacBand = dict[str, Any]

# This key marks the bands that come from the item's list, which may also describe other assets.
INHERITED_KEY = "inherited"
_ENCODING_KEYS = ("scale", "offset", "nodata")
_ITEM_DEFAULT_KEYS = ("raster:scale", "raster:offset", "nodata")


def list_asset_bands(
    key: str, address: str, fields: Mapping[str, Any], properties: Mapping[str, Any]
) -> list[StacBand]:
    """Return the bands of the asset `key`. A band's fields override the asset's, and those the item's.

    STAC 1.0 has two lists from two extensions, and 1.1 has one. An item's `eo:bands` only summarizes its assets.
    """
    item_defaults = _normalize_fields({name: properties.get(name) for name in _ITEM_DEFAULT_KEYS})
    item_bands = _merge_lists(properties, ("raster:bands", "bands"), address)
    asset_defaults = _normalize_fields(fields)
    asset_bands = _merge_lists(fields, ("eo:bands", "raster:bands", "bands"), address)
    bands = []
    if not asset_bands and item_bands and _find_band_encoding(item_bands, key) is None:
        for item_band in item_bands:
            bands.append(item_defaults | item_band | asset_defaults | {INHERITED_KEY: True})
    else:
        for band in asset_bands or [{}]:
            band_defaults = _find_band_encoding(item_bands, band.get("name", key)) or {}
            bands.append(item_defaults | band_defaults | asset_defaults | band)
    return [{name: band[name] for name in ("name", *_ENCODING_KEYS, INHERITED_KEY) if name in band} for band in bands]


def fit_inherited_bands(bands: Sequence[StacBand], band_counts: Sequence[int], is_only_asset: bool) -> list[StacBand]:
    """Return an item's `bands` as they apply to a file that has one of `band_counts` bands.

    If the list does not describe that file, only the values that all its bands share apply. A value that differs
    among them becomes a list of the candidates.
    """
    if len(bands) in band_counts and (is_only_asset or len(bands) > 1):
        return list(bands)
    shared_fields: StacBand = {}
    for name in _ENCODING_KEYS:
        values = [band.get(name) for band in bands]
        if values.count(values[0]) < len(values):
            shared_fields[name] = values
        elif values[0] is not None:
            shared_fields[name] = values[0]
    return [shared_fields]


def _merge_lists(fields: Mapping[str, Any], list_names: Sequence[str], address: str) -> list[StacBand]:
    """Merge the band lists `list_names` by index. A later list overrides an earlier one."""
    merged: list[StacBand] = []
    for list_name in list_names:
        bands = fields.get(list_name) or []
        if not isinstance(bands, list) or not all(isinstance(band, dict) for band in bands):
            raise SourceError(
                f"{redact_url(address)}: its STAC bands are not a list of objects. Correct the item.",
                path=redact_url(address),
            )
        merged += [{} for _ in bands[len(merged) :]]
        for merged_band, band in zip(merged, bands, strict=False):
            merged_band.update(_normalize_fields(band))
    return merged


def _normalize_fields(fields: Mapping[str, Any]) -> StacBand:
    return {name.removeprefix("raster:"): value for name, value in fields.items() if value is not None}


def _find_band_encoding(item_bands: Sequence[StacBand], name: object) -> StacBand | None:
    """Return the scale, offset and nodata of the item's band `name`, or None if it has no such band."""
    for band in item_bands:
        if str(name).casefold() in (str(band.get(key)).casefold() for key in ("name", "eo:common_name")):
            return {key: band[key] for key in _ENCODING_KEYS if key in band}
    return None
