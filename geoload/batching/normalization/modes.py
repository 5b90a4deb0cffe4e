"""The parameters of each normalization mode, from a layer's statistics.

Here and in the rest of the package, "parameters" is a dict of `mean` and `std` by channel name, their `units`, and
the `mode` and `split` that gave them, if any.
"""

from typing import Any

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.channels import ChannelGroup, LayerBackends
from geoload.batching.normalization.shared_statistics import find_statistics_layer
from geoload.errors import ArgumentError
from geoload.model.splits import Split
from geoload.model.types import NormalizationMode
from geoload.utils.formatting import format_list
from geoload.utils.types import FloatArray

IDENTITY_MODES = ("none", "raw")  # They have mean 0 and std 1, and use no statistics.


def compute_mode_parameters(
    channels: ChannelGroup, mode: NormalizationMode, split: Split | None, layers: LayerBackends
) -> dict[str, Any]:
    """Return the parameters that `mode` gives `channels`. `layers` is in the order of the config."""
    names = list(channels.band_index_by_name)
    center: FloatArray = np.zeros(len(names))
    spread: FloatArray = np.ones(len(names))
    uses_statistics = mode not in IDENTITY_MODES
    if uses_statistics:
        backend = channels.backend
        bands = [backend.layer.bands[index] for index in channels.band_index_by_name.values()]
        backend.get_stats(split=split)  # This finds untagged fill values, also in a layer that shares statistics.
        center, spread = _compute_center_and_spread(find_statistics_layer(layers, backend), bands, mode, split)
    parameters: dict[str, Any] = {
        "mean": dict(zip(names, np.nan_to_num(center).tolist(), strict=True)),
        "std": dict(zip(names, np.where(spread > 0, spread, 1.0).tolist(), strict=True)),
        "units": "raw" if mode == "raw" else "physical",
        "mode": mode,
    }
    if split and uses_statistics:
        parameters["split"] = split.name
    return parameters


def _compute_center_and_spread(
    backend: LayerBackend, bands: list[str], mode: NormalizationMode, split: Split | None
) -> tuple[FloatArray, FloatArray]:
    """Return the physical value of each band that `mode` maps to 0, and its distance from the one that maps to 1."""
    band_indices = backend.layer.get_band_indices(bands)
    stats = backend.get_stats(split=split)
    if not stats.count[band_indices].any():
        raise ArgumentError(
            f"Layer {backend.layer.name!r}: all pixels of {format_list(bands)} are masked or nodata, so {mode!r} has "
            "no statistics to use. Check the files' nodata value and masks, and the config's `nodata` and `quality`."
        )
    if mode == "zscore":
        return stats.mean[band_indices], stats.std[band_indices]
    full_range = stats.max - stats.min
    if mode == "minmax":
        return stats.min[band_indices], full_range[band_indices]
    low, high = backend.get_percentiles(split)
    # A band that is constant except for a few pixels has equal percentiles.
    spread = np.where(high > low, high - low, full_range)
    return low[band_indices], spread[band_indices]
