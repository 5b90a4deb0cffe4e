"""Linear contrast stretches, which map values to intensities from 0 to 1."""

from typing import NamedTuple, Self

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.errors import ArgumentError
from geoload.model.types import NormalizationMode
from geoload.utils.types import Array, IntArray

_ZSCORE_RADIUS = 2
_PERCENTILES = [2, 98]


class ContrastStretch(NamedTuple):
    """The values that are displayed as black (`low`) and white (`high`): scalars, or arrays with the axis (band,)."""

    low: Array
    high: Array

    @classmethod
    def from_percentiles(cls, values: Array) -> Self:
        """Return the stretch from the 2nd to the 98th percentile of `values`, which have the axes (pixel, band)."""
        if not len(values):
            return cls(np.zeros(1), np.zeros(1))
        return cls(*np.percentile(values, _PERCENTILES, axis=0))

    @classmethod
    def from_range(cls, values: Array) -> Self:
        """Return the scalar stretch from the minimum to the maximum of the finite `values`."""
        finite_values = values[np.isfinite(values)]
        if not finite_values.size:
            return cls(np.zeros(()), np.zeros(()))
        return cls(finite_values.min(), finite_values.max())

    @classmethod
    def from_layer_stats(
        cls,
        backend: LayerBackend,
        band_indices: IntArray,
        mode: NormalizationMode,
        low: float | None = None,
        high: float | None = None,
    ) -> Self:
        """Return a stretch in physical units that is the same for all scenes and dates of a layer.

        `low` and `high` override the limits that `mode` selects, in every band.
        """
        limits = _compute_layer_limits(backend, mode)[:, band_indices]
        low_values = limits[0] if low is None else np.full(len(band_indices), low)
        high_values = limits[1] if high is None else np.full(len(band_indices), high)
        return cls(np.nan_to_num(low_values), np.nan_to_num(high_values))

    def compute_intensities(self, values: Array) -> Array:
        """Map `values`, whose last axis is the band unless the stretch is scalar, to 0 to 1. NaN becomes 0."""
        with np.errstate(over="ignore"):
            span = np.where(self.high == self.low, 1, self.high - self.low)
            return np.asarray(np.nan_to_num((values - self.low) / span).clip(0, 1))


def _compute_layer_limits(backend: LayerBackend, mode: NormalizationMode) -> Array:
    """Return the low and high limit of each band of the layer, with the axes (2, band)."""
    stats = backend.get_stats()
    if mode == "zscore":
        radius = _ZSCORE_RADIUS * stats.std
        return np.array([stats.mean - radius, stats.mean + radius]).clip(stats.min, stats.max)
    if mode == "percentile":
        if backend.value_format != "packed":
            raise ArgumentError(
                f"A store of {backend.value_format} values has no percentiles. Choose another value of `normalize`."
            )
        return backend.get_percentiles()
    limits = np.array([stats.min, stats.max])
    is_plain_8_bit = backend.layer.dtype == np.uint8 and not backend.layer.is_scaled.any()
    if mode != "minmax" and is_plain_8_bit:
        limits[0] = 0
        limits[1] = 255
    return limits
