"""The resolution of a `normalize` argument to a mean and a standard deviation for each channel."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.channels import BandSelection, ChannelGroup, LayerBackends, select_channels
from geoload.batching.normalization.modes import IDENTITY_MODES, compute_mode_parameters
from geoload.batching.normalization.provided_parameters import (
    MODES,
    PARAMETERS_EXAMPLE,
    TABLE_KEYS,
    Entry,
    classify_source_values,
    parse_normalization,
    select_parameters,
)
from geoload.errors import ArgumentError
from geoload.model.normalization import Normalization
from geoload.model.splits import Split
from geoload.model.types import NormalizationMode
from geoload.utils.formatting import format_suggestion
from geoload.utils.types import PathLike

if TYPE_CHECKING:
    from geoload.batching.normalization.layer_entries import LayerEntries

# A mode, the path of a JSON file, or parameters. It is not a `type` alias, so that `help()` shows its members.
NormalizeArgument = PathLike | Mapping[str, Any]


def resolve_normalization(
    layers: LayerBackends,
    normalize: NormalizeArgument,
    bands: BandSelection,
    pixel_size: Sequence[float] | None,
    extra_layer_names: Sequence[str] = (),
    split: Split | None = None,
    *,
    scene_index: int | None = None,
    all_layers: LayerBackends | None = None,
) -> Normalization:
    """Return the normalization of `bands`, with that of each extra layer under `layers`.

    Args:
        layers: The layers that can be read. The first one gives the key `image`.
        normalize: The user's argument.
        bands: The channels of `image`. None selects the bands of a saved normalization, in its order, or else all.
        pixel_size: The pixel size to record in the result.
        extra_layer_names: The image layers that have separate keys in a sample.
        split: The split whose statistics are used.
        scene_index: The only scene whose pixel size must match a saved one. By default all must.
        all_layers: The layers in the order of the config, if `layers` has another order.
    """
    normalize = load_if_json_path(normalize)
    if isinstance(normalize, Mapping):
        normalize = parse_normalization(normalize)
        if bands is None:
            bands = normalize.get("bands")
        _check_pixel_sizes(normalize, next(iter(layers.values())), scene_index)
    elif not isinstance(normalize, str) or normalize not in MODES:
        raise ArgumentError(
            f"normalize is {normalize!r}. {format_suggestion(normalize, MODES)} Or pass {PARAMETERS_EXAMPLE}."
        )
    resolver = _Resolver(layers, all_layers or layers, normalize, pixel_size, split)
    result = resolver.resolve_image(bands)
    if extra_layer_names:
        result["layers"] = {name: resolver.resolve_extra_layer(layers[name]) for name in extra_layer_names}
    if isinstance(normalize, Mapping) and "check_values" in normalize:
        result["check_values"] = normalize["check_values"]
    return cast(Normalization, result)


def load_if_json_path(normalize: NormalizeArgument) -> Any:
    """Return the content of the file if `normalize` is a path that ends in `.json`, and otherwise `normalize`."""
    if not isinstance(normalize, str | os.PathLike) or not str(normalize).lower().endswith(".json"):
        return normalize
    from geoload.batching.normalization.loading import read_normalization_file

    return read_normalization_file(normalize)


class _Resolver:
    """Gives each layer its parameters: those of a float store, those of a mode, or provided ones that pass checks."""

    def __init__(
        self,
        layers: LayerBackends,
        all_layers: LayerBackends,
        normalize: Entry,
        pixel_size: Sequence[float] | None,
        split: Split | None,
    ) -> None:
        self._layers = layers
        self._all_layers = all_layers
        self._first_backend = next(iter(layers.values()))
        self._normalize = normalize
        self._pixel_size = pixel_size
        self._split = split
        self._layer_entries: LayerEntries | None = None  # A mode is the entry of every layer.
        if isinstance(normalize, Mapping):
            from geoload.batching.normalization import layer_entries

            self._layer_entries = layer_entries.LayerEntries(normalize, self._first_backend, all_layers, split)

    def resolve_image(self, bands: BandSelection) -> dict[str, Any]:
        """Return the normalization of the key `image`, which may stack the bands of several layers."""
        groups = select_channels(self._layers, bands)
        group_parameters = []
        for channels in groups:
            entry = self._normalize
            if self._layer_entries is not None:
                entry = self._layer_entries.get_stacked_entry(channels, is_first_group=channels is groups[0])
            group_parameters.append(self._resolve_entry(channels, entry))
        return self._merge_groups(groups, group_parameters)

    def resolve_extra_layer(self, backend: LayerBackend) -> dict[str, Any]:
        """Return the normalization of an image layer that has a separate key in a sample."""
        entry = self._normalize
        if self._layer_entries is not None:
            entry = self._layer_entries.get_extra_entry(backend)
        (channels,) = select_channels({backend.layer.name: backend}, None)
        return self._merge_groups([channels], [self._resolve_entry(channels, entry)])

    def _resolve_entry(self, channels: ChannelGroup, entry: Entry) -> dict[str, Any]:
        backend = channels.backend
        if backend.normalization is not None:
            return _get_stored_parameters(channels, backend.normalization, entry, self._split)
        if isinstance(entry, str):
            return compute_mode_parameters(channels, cast(NormalizationMode, entry), self._split, self._all_layers)
        from geoload.batching.normalization.checks import check_parameters

        assert isinstance(self._normalize, Mapping)
        parameters = select_parameters(channels, entry)
        sample_key = "image" if backend is self._first_backend else backend.layer.name
        check_parameters(self._normalize, sample_key, channels, parameters, entry.get("source_numbers"))
        return parameters

    def _merge_groups(self, groups: list[ChannelGroup], group_parameters: list[dict[str, Any]]) -> dict[str, Any]:
        """Return one normalization for the channels of all `groups`. The first group gives its units and mode."""
        name_by_channel: dict[int, str | None] = {}
        for channels in groups:
            name_by_channel.update(zip(channels.channel_indices.tolist(), channels.channel_names, strict=True))
        result = {"bands": [name_by_channel[index] for index in sorted(name_by_channel)], **group_parameters[0]}
        for key in TABLE_KEYS:
            result[key] = {name: value for parameters in group_parameters for name, value in parameters[key].items()}
        result["source_numbers"] = classify_source_values(groups[0])
        result["pixel_size"] = list(self._pixel_size) if self._pixel_size else None
        return result


def _check_pixel_sizes(provided: Mapping[str, Any], backend: LayerBackend, scene_index: int | None) -> None:
    if backend.normalization is not None:
        return
    from geoload.batching.normalization.pixel_sizes import check_pixel_sizes

    frame_index = None if scene_index is None else int(backend.layer.get_frame_slice(scene_index).start)
    check_pixel_sizes(provided, backend.frames, frame_index)


def _get_stored_parameters(
    channels: ChannelGroup, stored: Normalization, entry: Entry, split: Split | None
) -> dict[str, Any]:
    """Return the parameters that a float store has applied. Raise `ArgumentError` if `entry` requests others."""
    backend = channels.backend
    mean = {channels.name_prefix + band: value for band, value in stored["mean"].items()}
    std = {channels.name_prefix + band: value for band, value in stored["std"].items()}
    applied = select_parameters(channels, {**stored, "mean": mean, "std": std})
    context = f"Layer {backend.layer.name!r} is stored as {backend.value_format}"
    if isinstance(entry, Mapping):
        requested = select_parameters(channels, entry)
        if all(requested[key] == applied[key] for key in ("mean", "std", "units")):
            return requested
    elif entry == applied.get("mode"):
        if split and entry not in IDENTITY_MODES and applied.get("split") != split.name:
            raise ArgumentError(
                f"{context}, normalized by the statistics of all splits. Declare `split` in the config and write the "
                "store again, or use a packed store."
            )
        return applied
    raise ArgumentError(
        f"{context}, already normalized by {applied.get('mode', 'provided parameters')!r}, and cannot deliver another "
        "normalization. Pass that one as `normalize`, or tile the source with `--values packed`."
    )
