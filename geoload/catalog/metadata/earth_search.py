"""Sentinel-2's offset in the items of Earth Search.

Earth Search subtracts the offset of 1000 from most of its COGs, and never from the original JPEG 2000 files, while the
assets declare it either way. Its `boa_offset_applied` property is reliable if it is true. Many items in which it is
false have shifted COGs too, so their pixels have to confirm it.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.metadata.pixel_probes import PixelProbe
from geoload.errors import AmbiguousSourceError
from geoload.executors.threads import map_in_threads
from geoload.filesystems.http_requests import MAX_CONCURRENT_IMAGERY_REQUESTS
from geoload.filesystems.urls import redact_url
from geoload.formats.suffixes import JPEG_2000
from geoload.raster.frame import Product

_FLAG_PROPERTIES = ("earthsearch:boa_offset_applied", "sentinel:boa_offset_applied")
_MIN_UNSHIFTED_VALUE = 800  # With the offset, this is a reflectance of -0.02.
_MAX_DARK_VALUE = 1500  # With the offset, this is water or shadow.


class _LowQuantiles(NamedTuple):
    """The quantiles of one band that reveal whether its offset has been subtracted."""

    one_permille: float
    one_percent: float
    five_percent: float


_QUANTILE_LEVELS = _LowQuantiles(0.001, 0.01, 0.05)


def get_offset_flag(entry: FileEntry) -> bool | None:
    """Return whether the item states that this file is shifted already, or None if no flag applies to this file."""
    for name in _FLAG_PROPERTIES:
        if name in entry.stac_properties and not redact_url(entry.address).lower().endswith(JPEG_2000.suffixes):
            return bool(entry.stac_properties[name])
    return None


def verify_offsets(
    source: LayerSource, product: Product, asset_index_by_band: dict[int, int], probe: PixelProbe
) -> Product:
    """Return `product` without the offsets that its pixels contradict.

    `asset_index_by_band` maps the index of each band whose offset depends on a false flag to the index of its asset.
    Raise `AmbiguousSourceError` if the pixels neither contradict nor confirm the offsets.
    """
    assets = [product.assets[index] for index in sorted(set(asset_index_by_band.values()))]
    estimate_quantiles = partial(probe.estimate_quantiles, quantiles=_QUANTILE_LEVELS)
    estimates = map_in_threads(estimate_quantiles, assets, MAX_CONCURRENT_IMAGERY_REQUESTS)
    band_quantiles = [_LowQuantiles(*values) for values in estimates if values]
    if any(quantiles.five_percent < _MIN_UNSHIFTED_VALUE for quantiles in band_quantiles):
        source.diagnostics.add_note(
            "Some STAC items declare that their offset is not applied, but their pixel values include it, so "
            "offset 0 is used for them."
        )
        offsets = [0.0 if index in asset_index_by_band else offset for index, offset in enumerate(product.offset)]
        return replace(product, offset=offsets)
    if all(map(_confirms_offset, band_quantiles)):
        return product
    raise AmbiguousSourceError(
        f"{assets[0].file}: its item has `boa_offset_applied: false`, which Earth Search also writes for files that "
        "are shifted already, and the pixels are inconclusive. Set `offset: 0` if they are shifted, or `offset: -0.1` "
        "if not. If items differ, set that property to true in the shifted ones and delete it from the others, or "
        "search the collection sentinel-2-c1-l2a.",
        source.location.join_key("offset").key,
        path=assets[0].file,
    )


def _confirms_offset(quantiles: _LowQuantiles) -> bool:
    """Return whether the band has dark pixels, and those lie near the offset rather than near 0."""
    return quantiles.one_permille <= _MAX_DARK_VALUE and quantiles.one_percent >= _MIN_UNSHIFTED_VALUE
