"""Which part of a provided normalization applies to each image layer.

A layer's parameters may be under `layers`, be named `LAYER.BAND` at the top level, or be those of a layer that it
shares statistics with.
"""

from collections.abc import Mapping
from typing import Any, cast

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.channels import ChannelGroup, LayerBackends, select_channels
from geoload.batching.normalization.modes import compute_mode_parameters
from geoload.batching.normalization.provided_parameters import MODES, TABLE_KEYS, Entry
from geoload.batching.normalization.shared_statistics import list_sharing_layers
from geoload.model.band_names import normalize_band_name
from geoload.model.splits import Split
from geoload.model.types import NormalizationMode

type _Tables = dict[str, Any]  # `mean` and `std` of some bands of one layer, by normalized band name


class LayerEntries:
    """The entry of each layer in `provided`, which is a result of `parse_normalization`."""

    def __init__(
        self, provided: Mapping[str, Any], first_backend: LayerBackend, all_layers: LayerBackends, split: Split | None
    ) -> None:
        self._provided = provided
        self._first_backend = first_backend
        self._all_layers = all_layers
        self._split = split

    def get_stacked_entry(self, channels: ChannelGroup, is_first_group: bool) -> Entry:
        """Return the entry of some channels of `image`, with the parameters that it implies for `LAYER.BAND` names."""
        entry = dict(self._provided)
        if not is_first_group:  # `source_numbers` describes only the layer of the first channel.
            entry.pop("source_numbers", None)
        backend = channels.backend
        if backend is self._first_backend:
            return entry
        tables = self._collect_tables(backend)
        bands = [name.removeprefix(channels.name_prefix) for name in channels.band_index_by_name]
        if not _has_bands(tables, bands) and backend.layer.name not in self._provided["layers"]:
            tables = self._add_shared_tables(backend, tables)
        if _has_bands(tables, bands):
            for key in TABLE_KEYS:
                entry[key] = {channels.name_prefix + band: tables[key][normalize_band_name(band)] for band in bands}
        return entry

    def get_extra_entry(self, backend: LayerBackend) -> Entry:
        """Return the entry of a layer that has a separate key in a sample.

        That is its entry under `layers`, else its `LAYER.BAND` parameters, else those that it shares, else "zscore".
        """
        layer = backend.layer
        if layer.name in self._provided["layers"]:
            return cast(Entry, self._provided["layers"][layer.name])
        tables = self._collect_tables(backend)
        if _has_bands(tables, layer.bands):
            return tables | self._select_fields("units")
        if backend.normalization is not None:
            return "zscore" if backend.normalization.get("mode") == "zscore" else backend.normalization
        shared_tables = self._add_shared_tables(backend, tables)
        if shared_tables == tables:
            return "zscore"
        if not _has_bands(shared_tables, layer.bands):
            shared_tables = _merge_tables(self._compute_default_tables(backend), shared_tables)
        return shared_tables | self._select_fields("units", "mode", "split")

    def _select_fields(self, *keys: str) -> dict[str, Any]:
        return {key: self._provided[key] for key in keys if key in self._provided}

    def _collect_tables(self, backend: LayerBackend) -> _Tables:
        """Return the mean and std that are provided for a layer in the units of the top level."""
        if backend is self._first_backend:
            return _extract_tables(self._provided, backend)
        tables = _extract_tables(self._provided, backend, name_prefix=f"{backend.layer.name}.")
        entry = self._provided["layers"].get(backend.layer.name)
        if isinstance(entry, Mapping) and entry.get("units") == self._provided.get("units"):
            return _merge_tables(_extract_tables(entry, backend), tables)
        return tables

    def _add_shared_tables(self, backend: LayerBackend, tables: _Tables) -> _Tables:
        """Return `tables`, completed from the layers that share statistics with `backend`."""
        if backend.normalization is not None:  # A float store's parameters are fixed, whatever its layers would share.
            return _merge_tables(_extract_tables(backend.normalization, backend), tables)
        for sharing_backend in list_sharing_layers(self._all_layers, backend):
            tables = _merge_tables(self._collect_tables(sharing_backend), tables)
        return tables

    def _compute_default_tables(self, backend: LayerBackend) -> _Tables:
        """Return statistics in the units of the top level, for bands that have no provided parameters."""
        layer = backend.layer
        (channels,) = select_channels({layer.name: backend}, None)
        mode: NormalizationMode = self._provided["mode"] if self._provided.get("mode") in MODES else "zscore"
        parameters = compute_mode_parameters(channels, mode, self._split, self._all_layers)
        if parameters["units"] == "physical" and self._provided.get("units") == "raw":
            for band, scale, offset in zip(layer.bands, layer.scale[0].tolist(), layer.offset[0].tolist(), strict=True):
                parameters["mean"][band] = (parameters["mean"][band] - offset) / scale
                parameters["std"][band] /= abs(scale)
        return _extract_tables(parameters, backend)


def _extract_tables(parameters: Mapping[str, Any], backend: LayerBackend, name_prefix: str = "") -> _Tables:
    """Return the mean and std of the bands of `backend` that `parameters` names with `name_prefix`."""
    name_by_band = {normalize_band_name(band): normalize_band_name(name_prefix + band) for band in backend.layer.bands}
    tables = {}
    for key in TABLE_KEYS:
        value_by_name = {normalize_band_name(str(name)): value for name, value in parameters[key].items()}
        tables[key] = {band: value_by_name[name] for band, name in name_by_band.items() if name in value_by_name}
    return tables


def _merge_tables(defaults: _Tables, overrides: _Tables) -> _Tables:
    return {key: defaults[key] | overrides[key] for key in TABLE_KEYS}


def _has_bands(tables: _Tables, bands: list[str]) -> bool:
    return all(normalize_band_name(band) in tables[key] for key in TABLE_KEYS for band in bands)
