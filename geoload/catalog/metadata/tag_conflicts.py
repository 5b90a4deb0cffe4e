"""Checks for tags that a file may have lost, or gained by accident. Each is an error until the config resolves it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.metadata.declared_values import DeclaredValues
from geoload.catalog.metadata.nodata import is_representable
from geoload.catalog.metadata.pixel_probes import PixelProbe, select_band
from geoload.catalog.metadata.scaling import IDENTITY_VALUES, ScalingResolver
from geoload.errors import AmbiguousSourceError
from geoload.formats.asset import RasterAsset
from geoload.raster.frame import Product
from geoload.utils.formatting import format_number

# Values of at least this magnitude are invalid without any nodata tag.
_MIN_SENTINEL_MAGNITUDE = float(np.float32(3.4028e38))


def check_scaling_tags(source: LayerSource, scaling: ScalingResolver) -> None:
    """Report a band that has a scale or an offset in some files, while nothing declares one for others."""
    for key, identity_value in IDENTITY_VALUES.items():
        conflict = scaling.find_conflict(key)
        if conflict is None:
            continue
        location = source.location.join_key(key)
        message = (
            f"{conflict.undeclared_path}: declares no {key} for band {conflict.band}, but {conflict.declared_path} has "
            f"{key} {conflict.value:g}. In a config, give layer {source.name!r} `{key}: {conflict.value:g}` if the "
            f'tag was lost, `{key}: {identity_value}` to ignore the tags, or `{key}: "{{{key}}}"` to take each '
            "scene's from a `scenes` table."
        )
        source.diagnostics.report_error(AmbiguousSourceError(message, location.key, path=conflict.undeclared_path))


def check_nodata_tags(
    source: LayerSource, products: Sequence[Product], bands: list[str], declared: DeclaredValues, probe: PixelProbe
) -> None:
    """Raise if a file without a nodata tag may contain the value that other files of the band tag as nodata."""
    first_band_index = 0
    for assets in zip(*(product.assets for product in products), strict=True):
        asset_bands = bands[first_band_index : first_band_index + len(assets[0].band_numbers)]
        first_band_index += len(asset_bands)
        if all(asset.nodata == assets[0].nodata for asset in assets):
            continue
        for band_index, band in enumerate(asset_bands):
            if band not in declared.configured["nodata"]:
                _check_band_nodata(source, assets, band_index, probe)


def check_label_nodata(
    source: LayerSource, products: Sequence[Product], class_by_value: dict[float, int] | None, probe: PixelProbe
) -> None:
    """Raise `AmbiguousSourceError` if a nodata tag of 0 leaves the labels with fewer than two classes."""
    assets = [product.assets[0] for product in products]
    tagged_assets = [asset for asset in assets if _masks_zero_by_tag(asset)]
    if source.config.nodata or not tagged_assets:
        return
    if _has_several_classes(assets, class_by_value, probe):
        source.diagnostics.add_note(
            f"Layer {source.name!r}: the labels tag 0 as nodata, so 0 is unlabeled. If it is a class, set "
            "`nodata: none`."
        )
    elif probe.may_contain([_clear_nodata(asset) for asset in tagged_assets], [0]):
        file = tagged_assets[0].file
        raise AmbiguousSourceError(
            f"{file}: tags 0 as nodata, which leaves layer {source.name!r} with at most one class. Set `nodata: none` "
            "if 0 is a class, such as the background, or `nodata: 0` if those pixels are unlabeled.",
            source.location.join_key("nodata").key,
            path=file,
        )


def _check_band_nodata(source: LayerSource, assets: Sequence[RasterAsset], band_index: int, probe: PixelProbe) -> None:
    untagged_assets = [
        select_band(asset, band_index)
        for asset in assets
        if asset.nodata[band_index] is None and not asset.mask_kind and not asset.alpha_band_number
    ]
    tagged_files = {asset.nodata[band_index]: asset.file for asset in assets}
    for value, tagged_file in tagged_files.items():
        if value is None:
            continue
        candidates = [asset for asset in untagged_assets if _is_data(asset, value)]
        if candidates and probe.may_contain(candidates, [value]):
            file = candidates[0].file
            value_text = format_number(value)
            raise AmbiguousSourceError(
                f"{file}: has no nodata tag, but {tagged_file} tags {value_text} as nodata. In a config, give layer "
                f"{source.name!r} `nodata: {value_text}` if that value is missing in every file, or `nodata: none` if "
                "it is data in every file.",
                source.location.join_key("nodata").key,
                path=file,
            )


def _has_several_classes(
    assets: Sequence[RasterAsset], class_by_value: dict[float, int] | None, probe: PixelProbe
) -> bool:
    if class_by_value:
        return len(set(class_by_value.values())) > 1
    return probe.has_several_values(assets)


def _is_data(asset: RasterAsset, value: float) -> bool:
    """Return whether a pixel of `asset` that equals `value` would be valid."""
    return (
        is_representable(asset.dtype, value)
        and value not in asset.ignored_values
        and abs(value) < _MIN_SENTINEL_MAGNITUDE
    )


def _masks_zero_by_tag(asset: RasterAsset) -> bool:
    return 0 not in asset.ignored_values and (asset.nodata == [0] or any(0 in values for values in asset.extra_nodata))


def _clear_nodata(asset: RasterAsset) -> RasterAsset:
    mask_kind = None if asset.mask_kind == "wide nodata" else asset.mask_kind
    return replace(asset, nodata=[None], extra_nodata=[], mask_kind=mask_kind)
