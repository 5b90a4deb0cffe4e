"""Reading boxes of a raster on its own grid, with the validity of each value.

Values and validity masks are (band, y, x). A mask is True for valid values, and is None if all values are valid.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geoload.formats.asset import RasterAsset
from geoload.formats.gdal import call_with_raster
from geoload.formats.heap import release_block_memory
from geoload.model.axes import check_axes
from geoload.model.boxes import Box
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array

# Values of at least this magnitude are nodata. It is the maximum of float32, as tools round it in nodata tags.
_MIN_FLOAT_SENTINEL = np.float32(3.4028e38)


class Pixels(NamedTuple):
    """Values as (band, y, x), and a mask of that shape that is True where they are valid, or None if all are."""

    values: Array
    valid_mask: Array | None


def read_boxes(asset: RasterAsset, outputs: Mapping[Box, Array]) -> list[Array | None]:
    """Fill each array of `outputs`, which has the asset's dtype, from its box. Return the validity mask of each."""
    if asset.page_numbers:
        _read_pages_as_bands(asset, outputs)
        file_masks: list[list[Array]] = [[] for _ in outputs]
    else:
        file_masks = _read_page(asset, outputs)
    release_block_memory(sum(values.nbytes for values in outputs.values()))
    return [
        _compute_valid_mask(asset, values, masks) for values, masks in zip(outputs.values(), file_masks, strict=True)
    ]


def read_box(asset: RasterAsset, box: Box, out: Array) -> Array | None:
    """Fill `out`, which has the asset's dtype, from `box`, and return its validity mask."""
    (valid_mask,) = read_boxes(asset, {box: out})
    return valid_mask


def _read_pages_as_bands(asset: RasterAsset, outputs: Mapping[Box, Array]) -> None:
    """Fill `outputs` from a file whose pages are read as bands. Such a file has no mask and no alpha band."""
    bands_per_page = asset.file_band_count // len(asset.page_numbers)
    for output_index, band_number in enumerate(asset.band_numbers):
        page_index, band_index = divmod(band_number - 1, bands_per_page)
        page_asset = replace(asset, band_numbers=[band_index + 1], file_band_count=bands_per_page)
        band_outputs = {box: values[output_index : output_index + 1] for box, values in outputs.items()}
        _read_page(page_asset, band_outputs, asset.page_numbers[page_index])


def _read_page(asset: RasterAsset, outputs: Mapping[Box, Array], page_number: int = 1) -> list[list[Array]]:
    """Fill `outputs`, and return for each one the masks that the file holds."""

    def read_outputs(raster: DatasetReader) -> list[list[Array]]:
        path = asset.file.path
        expected = {"band": asset.file_band_count, "y": asset.grid.height, "x": asset.grid.width}
        check_axes(path, expected, (raster.count, *raster.shape), expected, "Open the source again.", path)
        return [_read_window(asset, raster, box, values) for box, values in outputs.items()]

    return call_with_raster(asset.file, read_outputs, georeferenced=False, page_number=page_number)


def _read_window(asset: RasterAsset, raster: DatasetReader, box: Box, out: Array) -> list[Array]:
    """Fill `out`, and return the file's alpha and GDAL masks, each of which broadcasts to `out`."""
    height, width = box.shape
    window = Window(box.left, box.top, width, height)
    raster.read(asset.band_numbers, window=window, out=out)
    masks = []
    if asset.alpha_band_number:
        masks.append(raster.read([asset.alpha_band_number], window=window) > 0)
    if asset.mask_kind:
        mask_band_numbers = [1] if asset.mask_kind == "dataset" else asset.band_numbers
        masks.append(raster.read_masks(mask_band_numbers, window=window) > 0)
    return masks


def _compute_valid_mask(asset: RasterAsset, values: Array, file_masks: list[Array]) -> Array | None:
    """Combine the asset's nodata rules with `file_masks`. Nodata values are compared in the dtype of `values`."""
    is_float = values.dtype.kind == "f"
    if not (file_masks or is_float or asset.ignored_values or asset.extra_nodata or set(asset.nodata) != {None}):
        return None
    scalar_type = values.dtype.type
    valid_mask = allocate_pooled_array(values.shape, np.bool_)
    for band_values, band_mask, nodata in zip(values, valid_mask, asset.nodata, strict=True):
        if nodata is None:
            band_mask[...] = True
        else:
            np.not_equal(band_values, scalar_type(nodata), out=band_mask)
        for ignored_value in asset.ignored_values:
            band_mask &= band_values != scalar_type(ignored_value)
        if is_float:
            band_mask &= np.abs(band_values) < _MIN_FLOAT_SENTINEL  # This is False for NaN and infinities too.
    for band_index, nodata_values in enumerate(asset.extra_nodata):
        for nodata in nodata_values:
            valid_mask[band_index] &= values[band_index] != scalar_type(nodata)
    for file_mask in file_masks:
        valid_mask &= file_mask
    return None if valid_mask.all() else valid_mask
