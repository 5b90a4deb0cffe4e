"""Composing the pixels of a frame from its files: bands, quality masks, derived bands, classes and mosaics.

Values and validity masks are (band, y, x). A mask is True for valid values, and is None if all values are valid.
"""

import numpy as np

from geoload.formats.pixels import Pixels
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.raster.band_math import compute_derived_bands, map_values_to_classes
from geoload.raster.frame import DecodeOptions, Frame, Product
from geoload.raster.resample import read_onto_grid
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array

_ALL_BANDS = slice(None)


def read_frame(frame: Frame, options: DecodeOptions, box: Box) -> Pixels:
    """Return the pixels of `box`, which may overhang the scene. Where no file has data, values are 0 and invalid."""
    values = allocate_pooled_array((len(options.bands), *box.shape), options.dtype)
    products = frame.find_products(box)
    if len(products) == 1:
        ((product, covered_box),) = products
        if covered_box == box:
            return Pixels(values, _read_product(product, options, frame.grid, box, values))
    values[...] = 0
    valid_mask = np.zeros(values.shape, np.bool_)
    if len(products) == 1:
        slices = covered_box.get_slices_in(box)
        values[slices], valid_mask[slices] = _read_with_full_mask(product, options, frame.grid, covered_box)
    else:
        _fill_mosaic(products, options, frame.grid, box, values, valid_mask)
    return Pixels(values, None if valid_mask.all() else valid_mask)


def _fill_mosaic(
    products: list[tuple[Product, Box]], options: DecodeOptions, grid: Grid, box: Box, values: Array, valid_mask: Array
) -> None:
    """Fill each pixel of `values` and `valid_mask` from the first product that has the most valid bands there.

    A pixel takes all its bands from one product, so that no spectrum mixes two acquisitions.
    """
    max_band_count = len((options.image_options or options).bands)
    best_band_counts = np.full((1, *box.shape), -1, np.int32)
    for product, covered_box in products:
        slices = covered_box.get_slices_in(box)
        if (best_band_counts[slices] == max_band_count).all():
            continue
        product_values, product_mask = _read_with_full_mask(product, options, grid, covered_box)
        if options.image_options:
            band_counts = _count_valid_image_bands(product, options.image_options, grid, covered_box)
        else:
            band_counts = product_mask.sum(axis=0, dtype=np.int32)
        is_better = band_counts > best_band_counts[slices]
        np.copyto(values[slices], product_values, where=is_better)
        np.copyto(valid_mask[slices], product_mask, where=is_better)
        np.copyto(best_band_counts[slices], band_counts, where=is_better)


def _count_valid_image_bands(product: Product, image_options: DecodeOptions, grid: Grid, box: Box) -> Array:
    """Return as (y, x) the largest number of valid bands in any of the product's `image_products`."""
    band_counts = []
    for image_product in product.image_products:
        _, valid_mask = _read_with_full_mask(image_product, image_options, grid, box)
        band_counts.append(valid_mask.sum(axis=0))
    return np.asarray(np.max(band_counts, axis=0))


def _read_with_full_mask(product: Product, options: DecodeOptions, grid: Grid, box: Box) -> tuple[Array, Array]:
    """Return the values of `product` in `box`, and a read-only validity mask that is never None."""
    values = allocate_pooled_array((len(options.bands), *box.shape), options.dtype)
    valid_mask = _read_product(product, options, grid, box, values)
    return values, np.broadcast_to(True if valid_mask is None else valid_mask, values.shape)


def _read_product(product: Product, options: DecodeOptions, grid: Grid, box: Box, out: Array) -> Array | None:
    """Fill `out` with the stored values of `product` in `box`, and return their validity mask."""
    if options.rasterize_options:
        from geoload.raster.rasterize import rasterize_assets  # It needs the `vector` extra.

        return rasterize_assets(product.vector_assets, options.rasterize_options, grid, box, out)
    first_asset = product.assets[0]
    source_values = allocate_pooled_array(out.shape, first_asset.dtype) if options.is_categorical else out
    band_masks = _read_assets(product, options, grid, box, source_values)
    valid_mask = None
    if band_masks or options.formulas:
        valid_mask = allocate_pooled_array(out.shape, np.bool_)
        valid_mask[...] = True
        for band_slice, band_mask in band_masks:
            valid_mask[band_slice] &= band_mask
    if options.is_categorical:
        out[...] = map_values_to_classes(source_values, valid_mask, options, first_asset.file.path)
    elif options.formulas or options.is_physical:
        compute_derived_bands(product, options, out, valid_mask)
    return valid_mask


def _read_assets(
    product: Product, options: DecodeOptions, grid: Grid, box: Box, out: Array
) -> list[tuple[slice, Array]]:
    """Fill the leading bands of `out` from the product's assets. Return each validity mask with the bands it covers."""
    band_masks = []
    band_start = 0
    for asset in product.assets:
        band_slice = slice(band_start, band_start + len(asset.band_numbers))
        band_start = band_slice.stop
        asset_mask = read_onto_grid(asset, grid, box, options.resampling, out[band_slice])
        if asset_mask is not None:
            band_masks.append((band_slice, asset_mask))
    quality_mask = _read_quality_mask(product, options, grid, box)
    if quality_mask is not None:
        band_masks.append((_ALL_BANDS, quality_mask))
    for asset in product.superseded_by:
        newer_values = allocate_pooled_array((1, *box.shape), asset.dtype)
        newer_mask = read_onto_grid(asset, grid, box, "nearest", newer_values)
        band_masks.append((_ALL_BANDS, np.zeros(newer_values.shape, np.bool_) if newer_mask is None else ~newer_mask))
    return band_masks


def _read_quality_mask(product: Product, options: DecodeOptions, grid: Grid, box: Box) -> Array | None:
    """Return a (1, y, x) mask that is False where a valid quality flag drops the pixel, or None if none does."""
    if not product.quality_assets:
        return None
    is_dropped = np.zeros((1, *box.shape), np.bool_)
    for asset in product.quality_assets:
        flags = allocate_pooled_array(is_dropped.shape, asset.dtype)
        flags_mask = read_onto_grid(asset, grid, box, "nearest", flags)
        matches_rule = np.zeros_like(is_dropped)
        for drop_value in options.drop_values:
            matches_rule |= flags == drop_value
        if options.drop_bits:
            with np.errstate(invalid="ignore"):
                matches_rule |= (flags.astype(np.int64) & options.drop_bits) != 0
        is_dropped |= matches_rule if flags_mask is None else matches_rule & flags_mask
    return ~is_dropped if is_dropped.any() else None
