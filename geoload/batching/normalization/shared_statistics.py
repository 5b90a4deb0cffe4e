"""Which image layers are normalized by the same statistics, so that differences between them are preserved."""

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.channels import LayerBackends
from geoload.batching.normalization.provenance import get_formula, has_numbered_bands
from geoload.model.band_names import normalize_band_name
from geoload.model.layer import NO_SHARED_STATS, Layer
from geoload.model.sensors import list_conflicting_bands


def find_statistics_layer(layers: LayerBackends, backend: LayerBackend) -> LayerBackend:
    """Return the layer whose statistics normalize `backend`, which may be `backend` itself.

    `layers` is in the order of the config. Without `share_stats`, the result is the first layer that has the same
    declared bands and units, and no `share_stats` either.
    """
    share_stats = backend.layer.share_stats
    if share_stats == NO_SHARED_STATS:
        return backend
    if share_stats is not None:
        target = next(iter(layers.values())) if share_stats == "image" else layers.get(share_stats, backend)
        return backend if target is backend else find_statistics_layer(layers, target)
    for candidate in layers.values():
        if candidate is backend:
            break
        is_eligible = candidate.layer.kind == "image" and candidate.layer.share_stats is None
        if is_eligible and _have_same_bands(candidate.layer, backend.layer) and _have_same_units(candidate, backend):
            return find_statistics_layer(layers, candidate)
    return backend


def list_sharing_layers(layers: LayerBackends, backend: LayerBackend) -> list[LayerBackend]:
    """Return the other image layers that are normalized by the same statistics as `backend`."""
    statistics_layer = find_statistics_layer(layers, backend)
    image_layers = [candidate for candidate in layers.values() if candidate.layer.kind == "image"]
    candidates = [candidate for candidate in image_layers if candidate is not backend]
    return [candidate for candidate in candidates if find_statistics_layer(layers, candidate) is statistics_layer]


def _have_same_bands(first: Layer, second: Layer) -> bool:
    """Return whether two layers have named bands with the same wavelengths and formulas."""
    have_same_names = set(map(normalize_band_name, first.bands)) == set(map(normalize_band_name, second.bands))
    if not have_same_names or has_numbered_bands(first):
        return False
    if list_conflicting_bands(first.bands, first.sensor, second.sensor):
        return False
    return all(get_formula(first.formulas, band) == get_formula(second.formulas, band) for band in first.bands)


def _have_same_units(first: LayerBackend, second: LayerBackend) -> bool:
    """Return whether two layers can have the same units.

    Scaled values are physical, and integers of one width are comparable. Floats are compared by sampled values.
    """
    encodings = {_get_encoding(first.layer), _get_encoding(second.layer)}
    if "floats" not in encodings:
        return len(encodings) == 1
    # Few datasets reach this point, so the default path does not import these modules.
    from geoload.batching.normalization.plausibility import ExpectedValues, find_implausibility
    from geoload.batching.normalization.value_samples import estimate_mean_and_std

    mean, std = estimate_mean_and_std(first, first.layer.get_band_indices(second.layer.bands))
    expected = ExpectedValues(
        band_indices=second.layer.get_band_indices(None),
        mean=mean,
        std=np.where(std > 0, std, 1),
        units="physical",
        source_dtype=None if first.layer.is_scaled.any() else first.layer.dtype.name,
        may_have_outliers=True,
    )
    return find_implausibility(second, expected) is None


def _get_encoding(layer: Layer) -> str:
    if layer.is_scaled.any():
        return "scaled"
    return "floats" if layer.dtype.kind == "f" else f"integers of {layer.dtype.itemsize} bytes"
