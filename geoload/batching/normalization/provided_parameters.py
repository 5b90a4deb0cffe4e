"""The parsing of the mean, std and units that a user passes as `normalize`."""

import reprlib
from collections.abc import Mapping
from typing import Any, get_args

from geoload.batching.channels import ChannelGroup
from geoload.errors import ArgumentError
from geoload.model.band_names import normalize_band_name
from geoload.model.normalization import Normalization
from geoload.model.types import NormalizationMode
from geoload.utils.formatting import format_list, format_suggestion

type Entry = str | Mapping[str, Any]  # the mode or the parameters of one layer

MODES = get_args(NormalizationMode)
TABLE_KEYS = ("mean", "std")  # the keys of a normalization that hold a value for each band
PARAMETERS_EXAMPLE = '{"mean": {band: number}, "std": {band: number}, "units": "physical" or "raw"}'
_UNITS_EXAMPLE = '{"scale": 0.0001, "offset": 0}'
# Parameters must fit in float32.
MAX_MAGNITUDE = 1e38
_MIN_DIVISOR = 1e-38


def parse_normalization(provided: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `provided` with a valid structure, in which `units`, if present, is physical or raw."""
    result = _parse_entry(provided)
    entries = provided.get("layers", {})
    if not isinstance(entries, Mapping) or not all(map(_is_entry, entries.values())):
        raise ArgumentError(f"normalize['layers'] is {entries!r}. Give a mode or numbers for each layer by name.")
    result["layers"] = {name: entry if entry in MODES else _parse_entry(entry) for name, entry in entries.items()}
    if not isinstance(provided.get("check_values", True), bool):
        raise ArgumentError(f"normalize['check_values'] is {provided['check_values']!r}. Give true or false.")
    return result


def select_parameters(channels: ChannelGroup, provided: Mapping[str, Any]) -> dict[str, Any]:
    """Return the mean and std of `channels`, with the units, mode and split that `provided` states."""
    names = list(channels.band_index_by_name)
    parameters: dict[str, Any] = {key: _select_band_values(key, provided[key], names) for key in TABLE_KEYS}
    if "units" not in provided and classify_source_values(channels) == "scaled":
        raise ArgumentError(
            f"normalize needs `units`, because layer {channels.backend.layer.name!r} has a scale or offset. Add "
            '"units": "physical" if `mean` and `std` are in physical units. Otherwise give their conversion, as in '
            f"{_UNITS_EXAMPLE} for reflectance x 10000."
        )
    parameters["units"] = provided.get("units", "physical")
    if provided.get("mode") in MODES:
        parameters |= {key: provided[key] for key in ("mode", "split") if key in provided}
    return parameters


def classify_source_values(channels: ChannelGroup) -> str:
    """Return "scaled", "floats" or "integers": the value of `source_numbers` in a normalization of `channels`."""
    layer = channels.backend.layer
    if layer.is_scaled[list(channels.band_index_by_name.values())].any():
        return "scaled"
    return "floats" if layer.dtype.kind == "f" else "integers"


def is_identity(parameters: Mapping[str, Any]) -> bool:
    """Return whether each mean is 0 and each std is 1, as in the modes "raw" and "none"."""
    return not any(parameters["mean"].values()) and all(std == 1 for std in parameters["std"].values())


def _is_entry(entry: object) -> bool:
    # An entry is never a file name, since it may come from a client of the service.
    return isinstance(entry, Mapping) or entry in MODES


def _parse_entry(entry: Mapping[str, Any]) -> dict[str, Any]:
    unknown_keys = [key for key in entry if key not in Normalization.__annotations__]
    if unknown_keys:
        hint = format_suggestion(unknown_keys[0], ["mean", "std", "units"])
        raise ArgumentError(f"normalize has the unknown key {unknown_keys[0]!r}. {hint}")
    entry = {"mean": {}, "std": {}, **entry}
    for key in TABLE_KEYS:
        if not isinstance(entry[key], Mapping):
            raise ArgumentError(
                f"normalize[{key!r}] is {reprlib.repr(entry[key])}. Give a number for each band by name, as in "
                f"{PARAMETERS_EXAMPLE}."
            )
    units = entry.get("units", "physical")
    if isinstance(units, Mapping) and units.keys() == {"scale", "offset"}:
        return _convert_to_physical(entry, units)
    if units not in ("physical", "raw"):
        raise ArgumentError(
            f"normalize has units {units!r}. Choose from: physical, raw, or a scale and offset as in {_UNITS_EXAMPLE}."
        )
    return dict(entry)


def _convert_to_physical(entry: Mapping[str, Any], units: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `value * scale + offset` to `entry`. Each of the two is a scalar, or has a value for each band by name."""
    names = [str(name) for name in entry["mean"]]
    unit_tables = {
        key: value if isinstance(value, Mapping) else dict.fromkeys(names, value) for key, value in units.items()
    }
    mean = _select_band_values("mean", entry["mean"], names)
    std = _select_band_values("std", entry["std"], names)
    scale = _select_band_values("scale", unit_tables["scale"], names)
    offset = _select_band_values("offset", unit_tables["offset"], names)
    result = {key: value for key, value in entry.items() if key != "source_numbers"}
    result["mean"] = {name: mean[name] * scale[name] + offset[name] for name in names}
    result["std"] = {name: std[name] * scale[name] for name in names}
    result["units"] = "physical"
    return result


def _select_band_values(key: str, table: Mapping[Any, Any], names: list[str]) -> dict[str, float]:
    """Return the validated value of each of `names` in `table`, which the user provided under `key`."""
    location = f"normalize[{key!r}]" if key in TABLE_KEYS else f"normalize['units'][{key!r}]"
    value_by_band: dict[str, Any] = {normalize_band_name(str(band)): value for band, value in table.items()}
    if len(value_by_band) < len(table):
        raise ArgumentError(f"{location} names a band twice among {format_list(table)}. Remove the duplicate.")
    minimum = _MIN_DIVISOR if key in ("std", "scale") else -MAX_MAGNITUDE
    selected = {}
    for name in names:
        value = value_by_band.get(normalize_band_name(name))
        if value is None:
            raise ArgumentError(
                f"{location} has no number for band {name!r}, and has {format_list(table) or 'no band'}. "
                "Add it, or exclude the band with `bands=`."
            )
        if getattr(value, "ndim", None) == 0:  # a NumPy or torch scalar
            value = value.item()
        if not isinstance(value, int | float) or not minimum < value < MAX_MAGNITUDE:
            raise ArgumentError(
                f"{location}[{name!r}] is {value!r}. Give a finite number, and a scale and std above 0."
            )
        selected[name] = float(value)
    return selected
