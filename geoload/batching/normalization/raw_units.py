"""Whether parameters with `units: raw` are unambiguous on a layer.

Published means rarely state their encoding. Sentinel-2's gained an offset of 1000 with baseline 04.00.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from geoload.batching.normalization.provided_parameters import MAX_MAGNITUDE, is_identity
from geoload.errors import ArgumentError
from geoload.model.band_names import normalize_band_name
from geoload.model.layer import Layer
from geoload.utils.columnar import collapse_uniform_rows


class _BandScaling(NamedTuple):
    """A band's physical value is `raw * scale + offset`. A saved normalization holds this pair as a list."""

    scale: float
    offset: float


_UNSCALED = [1.0, 0.0]
# Every product of Landsat Collection 2 has these, for reflectance and for temperature.
_LANDSAT_SCALINGS = (_BandScaling(2.75e-5, -0.2), _BandScaling(0.00341802, 149.0))
_MIN_LANDSAT_MEAN = 5500  # a reflectance of -0.05; smaller means are in another encoding, such as Collection 1's
_RELATIVE_TOLERANCE = 1e-6  # Tags in float32 and configs in float64 give slightly different values.
_SENTINEL_2_HINT = (
    'Give their conversion to physical units, as in "units": {"scale": 0.0001, "offset": 0} for reflectance x 10000, '
    "the unit of most published means."
)


def depends_on_scaling(parameters: Mapping[str, Any]) -> bool:
    """Return whether `parameters` assume an encoding. `normalize="raw"`, with mean 0 and std 1, assumes none."""
    return parameters["units"] == "raw" and not is_identity(parameters)


def describe_scaling(layer: Layer) -> dict[str, list[float] | None]:
    """Return the scale and offset of each band, or None for a band in which scenes differ."""
    scalings = {band: _get_uniform_scaling(layer, index) for index, band in enumerate(layer.bands)}
    return {band: None if scaling is None else list(scaling) for band, scaling in scalings.items()}


def check_raw_units(layer: Layer, mean_by_band_index: Mapping[int, float], saved_scalings: Mapping[str, Any]) -> None:
    """Raise `ArgumentError` if raw parameters may be in an encoding other than that of the files of `layer`.

    `saved_scalings` is the result of `describe_scaling` for the data that the parameters were used on.
    """
    saved_scaling_by_band = {normalize_band_name(str(band)): scaling for band, scaling in saved_scalings.items()}
    for band_index, mean in mean_by_band_index.items():
        band = layer.bands[band_index]
        saved_scaling = saved_scaling_by_band.get(normalize_band_name(band), _UNSCALED)
        if not layer.is_scaled[band_index] or saved_scaling is None:
            continue
        scaling = _get_uniform_scaling(layer, band_index)
        context = f'normalize has "units": "raw", and band {band!r} of layer {layer.name!r}'
        if saved_scaling != _UNSCALED:
            _check_saved_scaling(context, scaling, _parse_scaling(saved_scaling))
        elif scaling is None:
            raise ArgumentError(
                f"{context} differs between scenes in scale or offset, so no raw `mean` and `std` fit all of them. "
                f"{_SENTINEL_2_HINT}"
            )
        elif scaling.offset != 0 and not _is_landsat_mean(mean, scaling):
            raise ArgumentError(
                f"{context} has the offset {scaling.offset:g}, which `mean` and `std` may or may not include. "
                f"{_SENTINEL_2_HINT} If they come from files with this encoding, set {_format_units(scaling)}."
            )


def _parse_scaling(saved: Any) -> _BandScaling:
    is_pair = isinstance(saved, list) and len(saved) == 2
    if not is_pair or not all(isinstance(value, int | float) and abs(value) < MAX_MAGNITUDE for value in saved):
        raise ArgumentError(f"normalize has the `scaling` {saved!r}. Give [scale, offset], or remove it.")
    return _BandScaling(*saved)


def _check_saved_scaling(context: str, scaling: _BandScaling | None, saved_scaling: _BandScaling) -> None:
    if scaling is None or not _is_same_scaling(scaling, saved_scaling):
        raise ArgumentError(
            f"{context} has a scale or offset other than that of the data that normalize comes from. "
            f"Set {_format_units(saved_scaling)} in normalize, which converts its `mean` and `std`."
        )


def _get_uniform_scaling(layer: Layer, band_index: int) -> _BandScaling | None:
    """Return the scaling of a band, or None if it differs between frames."""
    scales = collapse_uniform_rows(layer.scale)[:, band_index]
    offsets = collapse_uniform_rows(layer.offset)[:, band_index]
    minimum = _BandScaling(float(scales.min()), float(offsets.min()))
    maximum = _BandScaling(float(scales.max()), float(offsets.max()))
    if not _is_same_scaling(minimum, maximum):
        return None
    return _BandScaling(float(scales[0]), float(offsets[0]))


def _is_same_scaling(first: _BandScaling, second: _BandScaling) -> bool:
    has_same_scale = math.isclose(first.scale, second.scale, rel_tol=_RELATIVE_TOLERANCE)
    return has_same_scale and math.isclose(first.offset, second.offset, rel_tol=_RELATIVE_TOLERANCE)


def _is_landsat_mean(mean: float, scaling: _BandScaling) -> bool:
    return mean >= _MIN_LANDSAT_MEAN and any(_is_same_scaling(scaling, landsat) for landsat in _LANDSAT_SCALINGS)


def _format_units(scaling: _BandScaling) -> str:
    return f'"units": {json.dumps({"scale": scaling.scale, "offset": scaling.offset})}'
