"""The check that validation or test data is not normalized by its own statistics."""

from collections.abc import Mapping, Sequence

from geoload.batching.channels import LayerBackends
from geoload.batching.normalization.modes import IDENTITY_MODES
from geoload.batching.normalization.resolve import NormalizeArgument, load_if_json_path
from geoload.batching.normalization.shared_statistics import list_sharing_layers
from geoload.errors import ArgumentError
from geoload.model.band_names import normalize_band_name
from geoload.tileset.split_details import SplitDetails

_STATISTICAL_MODES = ("zscore", "minmax", "percentile")


def reject_held_out_statistics(
    details: SplitDetails,
    layers: LayerBackends,
    normalize: NormalizeArgument,
    extra_layer_names: Sequence[str] | None = None,
) -> None:
    """Raise `ArgumentError` if the source is validation or test data and `normalize` would use its statistics.

    `extra_layer_names` are the extra layers that are read, or None for all.
    """
    uses_no_statistics = isinstance(normalize, str) and normalize in IDENTITY_MODES
    if uses_no_statistics or details.training_directory is None:
        return
    names = _list_self_normalized_layers(layers, load_if_json_path(normalize), extra_layer_names)
    if names:
        raise ArgumentError(
            f"The source is validation or test data beside the directory {details.training_directory!r}, and layer "
            f"{names[0]!r} would be normalized by its own statistics, which a model trained there has not seen. Pass "
            "`normalize=train.normalization` (or a JSON file of it; `--normalize FILE` in a command), or open the "
            "directory that holds both and pass `split=`. If its own statistics are intended, set "
            "`split: {directories: false}` in a config of the source files, and tile a store again from it."
        )


def _list_self_normalized_layers(
    layers: LayerBackends, normalize: object, extra_layer_names: Sequence[str] | None
) -> list[str]:
    """Return the names of the layers for which `normalize` has no parameters, so that statistics are computed."""
    first_name, *remaining_names = layers
    if layers[first_name].normalization is not None:  # A float store's parameters were fixed when it was written.
        return []
    if not isinstance(normalize, Mapping):
        return [first_name] if normalize in _STATISTICAL_MODES else []
    names = [
        name
        for name in remaining_names
        if layers[name].layer.kind == "image" and (extra_layer_names is None or name in extra_layer_names)
    ]
    return [name for name in names if not _has_parameters(layers, name, normalize)]


def _has_parameters(layers: LayerBackends, name: str, normalize: Mapping[str, object]) -> bool:
    """Return whether `normalize` gives the extra layer `name` its parameters, directly or from the first layer."""
    entries = normalize.get("layers")
    if isinstance(entries, Mapping) and name in entries:
        return entries[name] not in _STATISTICAL_MODES
    means = normalize.get("mean")
    if not isinstance(means, Mapping) or any(str(band).startswith(f"{name}.") for band in means):
        return True
    has_all_bands = set(map(normalize_band_name, layers[name].layer.bands)) <= {
        normalize_band_name(str(band)) for band in means
    }
    return has_all_bands and next(iter(layers.values())) in list_sharing_layers(layers, layers[name])
