"""The checks that provided parameters are meant for data like the data that they are applied to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from geoload.batching.channels import ChannelGroup
from geoload.batching.normalization.plausibility import ExpectedValues, find_implausibility, infer_scale
from geoload.batching.normalization.provenance import check_source, get_saved_source
from geoload.batching.normalization.provided_parameters import classify_source_values, is_identity
from geoload.batching.normalization.raw_units import check_raw_units, depends_on_scaling
from geoload.errors import ArgumentError


def check_parameters(
    normalize: Mapping[str, Any],
    sample_key: str,
    channels: ChannelGroup,
    parameters: Mapping[str, Any],
    saved_encoding: object,
) -> None:
    """Raise `ArgumentError` unless `parameters`, which were selected from `normalize`, fit `channels`.

    `sample_key` is the key of their layer in a sample. `saved_encoding` is that layer's saved `source_numbers`, if any.
    """
    layer = channels.backend.layer
    band_index_by_name = channels.band_index_by_name
    saved_source = get_saved_source(normalize, sample_key)
    check_source(saved_source, sample_key, layer, [layer.bands[index] for index in band_index_by_name.values()])
    if parameters["units"] == "physical":
        _check_encoding(saved_encoding, classify_source_values(channels))
    elif depends_on_scaling(parameters) and not _lacks_saved_scaling(normalize, saved_encoding):
        mean_by_band_index = {index: parameters["mean"][name] for name, index in band_index_by_name.items()}
        check_raw_units(layer, mean_by_band_index, saved_source.get("scaling") or {})
    if not is_identity(parameters):  # "raw" and "none" deliver the files' values, also in their saved form.
        channels.backend.validate_fill()
    if normalize.get("check_values", True):
        _check_values(channels, parameters, saved_source, saved_encoding)


def _lacks_saved_scaling(normalize: Mapping[str, Any], saved_encoding: object) -> bool:
    """Return whether `normalize` was saved from a training run on a layer whose scale and offset are not recorded."""
    was_saved_without_sources = "source_numbers" in normalize and "sources" not in normalize
    return was_saved_without_sources and saved_encoding in ("scaled", None)


def _check_encoding(saved_encoding: object, actual_encoding: str) -> None:
    if saved_encoding == "scaled" and actual_encoding == "integers":
        cause = "with a scale or offset, and this imagery has none"
    elif saved_encoding == "integers" and actual_encoding == "scaled":
        cause = "without a scale or offset, and this imagery has one"
    else:
        return
    raise ArgumentError(
        f"normalize comes from imagery {cause}, so their units differ. Give both the same `scale` and `offset` in a "
        "config. If the units do agree, remove `source_numbers` from normalize."
    )


def _check_values(
    channels: ChannelGroup, parameters: Mapping[str, Any], saved_source: Mapping[str, Any], saved_encoding: object
) -> None:
    """Raise `ArgumentError` if sampled tiles show that `parameters` are in other units than the layer's values."""
    band_index_by_name = channels.band_index_by_name
    is_in_file_units = parameters["units"] == "raw" or not saved_source.get("is_scaled")
    expected = ExpectedValues(
        band_indices=np.array(list(band_index_by_name.values())),
        mean=np.array([parameters["mean"][name] for name in band_index_by_name]),
        std=np.array([parameters["std"][name] for name in band_index_by_name]),
        units=parameters["units"],
        source_dtype=saved_source.get("dtype") if is_in_file_units else None,
        may_have_outliers=saved_encoding == "floats" or "float" in str(saved_source.get("dtype")),
    )
    reason = find_implausibility(channels.backend, expected)
    if reason is None:
        return
    hint = "Give the imagery the training data's `bands`, `scale`, `offset` and `derive` in a config"
    scale = infer_scale(channels.backend, expected)
    if scale is not None:
        hint += f', or convert `mean` and `std` to physical units, as in "units": {{"scale": {scale:.6g}, "offset": 0}}'
    raise ArgumentError(
        f"normalize is not in the units of layer {channels.backend.layer.name!r}: {reason}. {hint}. If the units do "
        'agree, add "check_values": false to normalize.'
    )
