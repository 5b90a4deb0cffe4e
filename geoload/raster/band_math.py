"""Per-pixel conversions of decoded values: band formulas, physical units and class mappings."""

import numpy as np

from geoload.errors import SourceError
from geoload.model.band_names import normalize_band_name
from geoload.model.formula import evaluate_formula
from geoload.raster.frame import DecodeOptions, Product
from geoload.utils.formatting import format_list, format_number
from geoload.utils.types import Array, FloatArray

_CLASS_MAGNITUDE_LIMIT = 2**31
_MAX_COUNTED_VALUES = 100  # Of the invalid label values in an error message.
_MAX_LISTED_VALUES = 8


def compute_derived_bands(product: Product, options: DecodeOptions, values: Array, valid_mask: Array | None) -> None:
    """Evaluate `options.formulas` in place, and apply scale and offset if `options.is_physical`.

    `values` and `valid_mask` are (band, y, x). Formulas need a mask: a derived value is valid where all its inputs are
    and where it is finite in float32.
    """
    band_index_by_name = {normalize_band_name(name): index for index, name in enumerate(options.bands)}
    # The scale and offset of each band that still holds raw values.
    scaling_by_band = dict(enumerate(zip(product.scale, product.offset, strict=True)))
    input_band_indices: list[int] = []

    def get_physical_values(name: str) -> FloatArray:
        band_index = band_index_by_name[normalize_band_name(name)]
        input_band_indices.append(band_index)
        scale, offset = scaling_by_band.get(band_index, (1, 0))
        return np.asarray(values[band_index].astype(np.float64) * scale + offset)

    with np.errstate(all="ignore"):
        for name, formula in options.formulas.items():
            assert valid_mask is not None
            input_band_indices.clear()
            band_index = band_index_by_name[normalize_band_name(name)]
            values[band_index] = evaluate_formula(formula, get_physical_values)
            is_finite = np.abs(values[band_index]) <= np.finfo(np.float32).max
            valid_mask[band_index] = valid_mask[input_band_indices].all(axis=0) & is_finite
            values[band_index][~valid_mask[band_index]] = 0
            scaling_by_band.pop(band_index, None)
        if options.is_physical:
            for band_index in scaling_by_band:
                values[band_index] = get_physical_values(options.bands[band_index])


def map_values_to_classes(values: Array, valid_mask: Array | None, options: DecodeOptions, path: str) -> Array:
    """Return the class of each value of the file `path`. Raise `SourceError` for a valid value that has no class."""
    if options.class_by_value is None:
        return _use_values_as_classes(values, valid_mask, path)
    listed_values, listed_classes = np.array(sorted(options.class_by_value.items())).T
    with np.errstate(over="ignore"):
        listed_values = listed_values.astype(values.dtype if values.dtype.kind == "f" else np.int64)
    indices = np.searchsorted(listed_values, values).clip(max=len(listed_values) - 1)
    is_accepted = listed_values[indices] == values
    if valid_mask is not None:
        is_accepted |= ~valid_mask
    if not is_accepted.all():
        raise SourceError(
            f"{path}: holds the label values {_format_values(values[~is_accepted])}, which `classes` does not list. "
            "Add them to `classes` or to `ignore`.",
            path=path,
        )
    return np.asarray(listed_classes.astype(options.dtype)[indices])


def _use_values_as_classes(values: Array, valid_mask: Array | None, path: str) -> Array:
    classes = values if valid_mask is None else np.where(valid_mask, values, 0)
    if values.dtype.kind != "f":
        return classes
    is_integer = (classes == classes.round()) & (np.abs(classes) < _CLASS_MAGNITUDE_LIMIT)
    if not is_integer.all():
        raise SourceError(
            f"{path}: holds the label values {_format_values(values[~is_integer])}, which are not integers. "
            "For a regression target set `kind: values`.",
            path=path,
        )
    return classes


def _format_values(values: Array) -> str:
    distinct_values = np.unique(values)[:_MAX_COUNTED_VALUES].tolist()
    return format_list(map(format_number, distinct_values), _MAX_LISTED_VALUES)
