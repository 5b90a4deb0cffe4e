"""Resolving a `bands=` argument to the layer and band of each channel of an image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.errors import ArgumentError
from geoload.model.layer import ZERO_BAND
from geoload.utils.types import IntArray

BandSelection = Sequence[str | None] | None  # A name of None is a channel of zeros. None itself selects all bands.
type LayerBackends = Mapping[str, LayerBackend]  # The keys are layer names. The first layer supplies `image`.


@dataclass(frozen=True)
class ChannelGroup:
    """The channels of an image that one layer supplies."""

    backend: LayerBackend
    name_prefix: str  # This is "LAYER." for a stacked layer, and empty for the first layer.
    band_indices: IntArray  # These index the layer's bands. `ZERO_BAND` is a channel of zeros.
    channel_indices: IntArray  # These index the image's channels.

    @property
    def channel_names(self) -> list[str | None]:
        """The name of each channel as `bands=` spells it, or None for a channel of zeros."""
        band_names = self.backend.layer.bands
        return [None if index == ZERO_BAND else self.name_prefix + band_names[index] for index in self.band_indices]

    @property
    def band_index_by_name(self) -> dict[str, int]:
        """The band index of each distinct channel name, without the channels of zeros."""
        pairs = zip(self.channel_names, self.band_indices.tolist(), strict=True)
        return {name: band_index for name, band_index in pairs if name is not None}


def select_channels(layers: LayerBackends, bands: BandSelection) -> list[ChannelGroup]:
    """Return one group for each layer that `bands` refers to, in the order of their first channels.

    Each name in `bands` is a band of the first layer, or `LAYER.BAND`. Channels of zeros join the first group.
    """
    first_backend = next(iter(layers.values()))
    names: Sequence[str | None] = first_backend.layer.bands
    if bands is not None:
        names = first_backend.layer.validate_bands(bands)

    bands_by_backend: dict[LayerBackend, dict[int, str | None]] = {}  # The inner keys are channel indices.
    for channel_index, name in enumerate(names):
        if name is not None:
            backend, band_name = _resolve_channel_name(layers, first_backend, name)
            bands_by_backend.setdefault(backend, {})[channel_index] = band_name

    groups: list[ChannelGroup] = []
    for backend, band_by_channel in bands_by_backend.items():
        if not groups:
            band_by_channel.update({index: None for index, name in enumerate(names) if name is None})
        channel_indices = sorted(band_by_channel)
        band_indices = backend.layer.get_band_indices([band_by_channel[index] for index in channel_indices])
        name_prefix = "" if backend is first_backend else f"{backend.layer.name}."
        groups.append(ChannelGroup(backend, name_prefix, band_indices, np.array(channel_indices)))
    return groups


def _resolve_channel_name(layers: LayerBackends, first_backend: LayerBackend, name: str) -> tuple[LayerBackend, str]:
    """Return the backend and the band name that a channel name refers to. The band is not known to exist."""
    if first_backend.layer.has_band(name):
        return first_backend, name

    layer_name, _, band_name = name.partition(".")
    if layer_name in layers:
        layer = layers[layer_name].layer
        if layer.kind != "image":
            raise ArgumentError(
                f"bands has {name!r}, but layer {layer_name!r} holds labels. If it is an input, set `kind: image`."
            )
        if not band_name and len(layer.bands) == 1:
            band_name = layer.bands[0]
        return layers[layer_name], band_name

    for layer_name, backend in layers.items():
        if backend.layer.kind == "image" and backend.layer.has_band(name):
            raise ArgumentError(
                f"Layer {first_backend.layer.name!r} has no band {name!r}. Did you mean '{layer_name}.{name}'?"
            )
    return first_backend, name
