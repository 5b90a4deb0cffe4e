"""Whether a mean and a standard deviation can be in the same units as a layer's values.

Snow, cloud, water and desert move a z-score by hundreds, so z-scores alone cannot distinguish other land cover from
other units. The rules compare orders of magnitude, and the ranges of the usual encodings: 0 to 1, 8 bits, 16 bits and
decibels.
"""

import re
from dataclasses import dataclass

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.normalization.provenance import has_numbered_bands
from geoload.batching.normalization.value_samples import estimate_mean_and_std, iter_tile_summaries
from geoload.kernels.summary import COUNT, M2, MAX, MEAN, MIN
from geoload.model.layer import Layer
from geoload.model.normalization import Units
from geoload.utils.formatting import format_list
from geoload.utils.types import Array, FloatArray, IntArray

_MAX_MAGNITUDE_RATIO = 1000
_MIN_MAGNITUDE_RATIO = 1 / 3000
_MAX_SPREAD_RATIO = 1000
_MAX_REFLECTANCE = 2
_MIN_DIGITAL_NUMBER = 16  # a typical magnitude of even dark integer imagery
_MAX_8_BIT = 255
# The range of the mean of radar backscatter.
_MIN_DECIBELS = -40
_MAX_DECIBELS = -3
_MIN_MULTISPECTRAL_BAND_COUNT = 3  # Fewer bands may be elevations or indices, whose ranges are arbitrary.
_USUAL_SCALES = np.array([1 / 10_000, 1 / _MAX_8_BIT, 1, _MAX_8_BIT, 10_000])
# An absorption band, such as cirrus, is this many times darker than others, and is the darkest over any land cover.
_MIN_ABSORPTION_RATIO = 20
_MIN_INVERSION_RATIO = 3
_MIN_ORDERED_BAND_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class ExpectedValues:
    """The parameters of a normalization for some bands of a layer, and what is known of the data that gave them."""

    band_indices: IntArray
    mean: FloatArray
    std: FloatArray
    units: Units
    source_dtype: object = None  # the name of the dtype of that data, if the parameters are in its files' units
    may_have_outliers: bool = False  # whether `std` may exceed typical values by orders of magnitude


def find_implausibility(backend: LayerBackend, expected: ExpectedValues) -> str | None:
    """Return the reason why `expected` cannot be in the units of `backend`, or None.

    One plausible tile suffices, so data in the expected units usually costs one tile.
    """
    layer = backend.layer
    if expected.source_dtype == "uint8" and layer.dtype != np.uint8:
        for summary in iter_tile_summaries(backend, expected.units):
            maximum = summary[expected.band_indices, MAX].max()
            if maximum > 2 * _MAX_8_BIT:
                return f"its parameters come from uint8 imagery, and the values of this layer reach {maximum:.4g}"
    is_identity = (expected.mean == 0) & (expected.std == 1)
    if is_identity.all():
        return None
    first_reason = None
    for summary in iter_tile_summaries(backend, expected.units):
        selected = summary[expected.band_indices]
        has_data = (selected[:, COUNT] > 0) & ((selected[:, MIN] != 0) | (selected[:, MAX] != 0))
        is_compared = has_data & ~is_identity
        if not is_compared.any():
            continue
        reason = _TileComparison(layer, expected, selected, is_compared).find_reason()
        if reason is None:
            return None
        first_reason = first_reason or reason
    return first_reason


def infer_scale(backend: LayerBackend, expected: ExpectedValues) -> float | None:
    """Return the usual factor that takes `expected` nearest to the layer's physical values, or None if that is 1."""
    mean, std = estimate_mean_and_std(backend, expected.band_indices)
    ratio = np.median(np.hypot(mean, std) / np.hypot(expected.mean, expected.std))
    if not 0 < ratio < np.inf:
        return None
    scale = float(_USUAL_SCALES[np.abs(np.log(_USUAL_SCALES / ratio)).argmin()])
    return None if scale == 1 else scale


class _TileComparison:
    """The summary of one tile beside the expected values, for the bands in which both have information."""

    def __init__(self, layer: Layer, expected: ExpectedValues, summary: FloatArray, is_compared: Array) -> None:
        band_indices = expected.band_indices[is_compared]
        summary = summary[is_compared]
        self._bands = [layer.bands[index] for index in band_indices]
        self._mean = summary[:, MEAN]
        self._std = np.sqrt(summary[:, M2] / summary[:, COUNT])
        self._min = summary[:, MIN]
        self._max = summary[:, MAX]
        self._magnitude = np.hypot(self._mean, self._std)
        self._expected_mean = expected.mean[is_compared]
        self._expected_std = expected.std[is_compared]
        self._expected_magnitude = np.hypot(self._expected_mean, self._expected_std)
        self._typical_value = np.abs(self._expected_mean) if expected.may_have_outliers else self._expected_magnitude
        self._is_scaled = expected.units == "physical" and bool(layer.is_scaled[band_indices].any())
        self._is_integer = layer.dtype.kind != "f" and not self._is_scaled
        self._is_uint8 = self._is_integer and layer.dtype == np.uint8
        self._is_multispectral = len(self._bands) >= _MIN_MULTISPECTRAL_BAND_COUNT
        self._may_be_reordered = len(self._bands) >= _MIN_ORDERED_BAND_COUNT and has_numbered_bands(layer)
        self._is_source_integer = "int" in str(expected.source_dtype)

    def find_reason(self) -> str | None:
        """Return the first rule that the tile violates, with the values of one band."""
        has_excess_spread = (self._expected_std != 1) & (self._std > _MAX_SPREAD_RATIO * self._expected_std)
        if has_excess_spread.any():
            return self._format_reason("z-scores would be in the thousands", has_excess_spread)
        violations_by_reason = {
            "the values are far larger than `mean` and `std`": self._find_large_values(),
            "the values are far smaller than `mean`, so the image would be flat": self._find_small_values(),
            "only one of the values and `mean` is in decibels (compare `derive`)": self._find_decibel_mismatch(),
        }
        for reason, is_violated in violations_by_reason.items():
            if 2 * np.count_nonzero(is_violated) > len(is_violated):
                return self._format_reason(reason, is_violated)
        is_misplaced = self._find_misplaced_absorption_bands()
        if is_misplaced.any():
            return self._format_reason("another band seems to be stored, as in another band order", is_misplaced)
        return None

    def _find_misplaced_absorption_bands(self) -> Array:
        """Return a mask of the bands that should be far darker than the tile's darkest band, and are much brighter."""
        if not self._may_be_reordered or min(self._mean.min(), self._expected_mean.min()) <= 0:
            return np.zeros(len(self._bands), np.bool_)
        darkest_index = self._mean.argmin()
        is_absorption_band = _MIN_ABSORPTION_RATIO * self._expected_mean < self._expected_mean[darkest_index]
        is_bright = self._mean > _MIN_INVERSION_RATIO * np.maximum(self._expected_magnitude, self._mean[darkest_index])
        return np.asarray(is_absorption_band & is_bright)

    def _find_large_values(self) -> Array:
        """Return a mask of the bands whose values are too large, as digital numbers are for a mean of reflectance."""
        is_large = self._magnitude > _MAX_MAGNITUDE_RATIO * self._expected_magnitude
        if self._is_multispectral or self._is_integer:
            is_large |= (self._expected_magnitude < _MAX_REFLECTANCE) & (self._magnitude > _MIN_DIGITAL_NUMBER)
        is_8_bit = (self._expected_mean > _MIN_DIGITAL_NUMBER) & (self._expected_mean + self._expected_std < _MAX_8_BIT)
        if self._is_multispectral and self._is_integer and not self._is_source_integer and is_8_bit.all():
            is_large |= self._mean > 4 * _MAX_8_BIT
        return np.asarray(is_large)

    def _find_small_values(self) -> Array:
        """Return a mask of the bands whose values are too small, as reflectance is for a mean of digital numbers."""
        if self._is_uint8:
            return np.asarray(self._expected_mean + self._expected_std > 2 * _MAX_8_BIT)
        if self._is_integer:  # Small integers are dark pixels, since no unit conversion gives them.
            return np.zeros(len(self._bands), np.bool_)
        is_small = self._magnitude < _MIN_MAGNITUDE_RATIO * self._typical_value
        if self._is_multispectral or self._is_scaled or self._is_source_integer:
            is_reflectance = (self._magnitude < _MAX_REFLECTANCE) & (self._max < _MIN_DIGITAL_NUMBER)
            is_small |= is_reflectance & (self._typical_value > _MIN_DIGITAL_NUMBER)
        return np.asarray(is_small)

    def _find_decibel_mismatch(self) -> Array:
        """Return a mask of the bands in which either the values or the mean are in decibels, and not both."""
        if len(self._bands) == 1 and not re.search("[VH]{2}", self._bands[0].upper()):
            return np.zeros(1, np.bool_)
        expects_decibels = _is_in_decibel_range(self._expected_mean)
        expects_power = (self._expected_mean > 0) & (self._expected_mean < _MAX_REFLECTANCE)
        return np.asarray((expects_decibels & (self._min >= 0)) | (expects_power & _is_in_decibel_range(self._mean)))

    def _format_reason(self, reason: str, is_violated: Array) -> str:
        indices = np.flatnonzero(is_violated)
        bands = format_list((self._bands[index] for index in indices), max_count=4)
        index = indices[0]
        return (
            f"in {bands}, {reason}. Band {self._bands[index]!r} has mean "
            f"{self._mean[index]:.4g} and std {self._std[index]:.4g} in a sampled tile, and mean "
            f"{self._expected_mean[index]:.4g} and std {self._expected_std[index]:.4g} in normalize"
        )


def _is_in_decibel_range(means: FloatArray) -> Array:
    return np.asarray((means > _MIN_DECIBELS) & (means < _MAX_DECIBELS))
