"""What a normalization records about each layer that it was used on, and the comparison with other layers."""

import re
from collections.abc import Mapping
from typing import Any

from geoload.batching.normalization.raw_units import depends_on_scaling, describe_scaling
from geoload.errors import ArgumentError
from geoload.model.band_names import normalize_band_name
from geoload.model.layer import Layer
from geoload.model.normalization import SourceDescription
from geoload.model.sensors import list_conflicting_bands
from geoload.utils.formatting import format_list

_NUMBERED_BAND_PATTERN = r"(band|layer|channel)?[ _-]?\d+"
_TYPES_BY_FIELD = {
    "dtype": str,
    "is_scaled": bool,
    "band_count": int,
    "sensor": str,
    "derive": Mapping,
    "scaling": Mapping,
}


def describe_source(layer: Layer, parameters: Mapping[str, Any]) -> SourceDescription:
    """Return the entry under `sources` of a layer that is normalized by `parameters`."""
    source = SourceDescription(
        dtype=layer.dtype.name,
        is_scaled=bool(layer.is_scaled.any()),
        band_count=len(layer.bands),
        sensor=layer.sensor,
        derive=None if layer.formulas is None else dict(layer.formulas),
    )
    if depends_on_scaling(parameters):
        source["scaling"] = describe_scaling(layer)
    return source


def get_saved_source(saved: Mapping[str, Any], sample_key: str) -> Mapping[str, Any]:
    """Return what `saved` records about the layer whose key in a sample is `sample_key`. Any field may be absent."""
    sources = saved.get("sources", {})
    source = sources.get(sample_key, {}) if isinstance(sources, Mapping) else None
    if not isinstance(source, Mapping):
        raise ArgumentError(f"normalize['sources'] is {sources!r}. Restore it as it was saved, or remove it.")
    for field, field_type in _TYPES_BY_FIELD.items():
        if source.get(field) is not None and not isinstance(source[field], field_type):
            raise ArgumentError(
                f"normalize['sources'][{sample_key!r}][{field!r}] is {source[field]!r}. Restore it as it was saved, or "
                "remove it."
            )
    return source


def check_source(source: Mapping[str, Any], sample_key: str, layer: Layer, bands: list[str]) -> None:
    """Raise `ArgumentError` if the `bands` of `layer` mean something other than they did in the saved `source`."""
    location = f"normalize['sources'][{sample_key!r}]"
    _check_band_count(source, location, layer, bands)
    _check_sensor(source, location, layer, bands)
    _check_formulas(source, location, layer, bands)


def _check_band_count(source: Mapping[str, Any], location: str, layer: Layer, bands: list[str]) -> None:
    band_count = source.get("band_count")
    if band_count not in (None, len(layer.bands)) and has_numbered_bands(layer):
        raise ArgumentError(
            f"normalize comes from imagery with {band_count} bands, and layer {layer.name!r} has {len(layer.bands)} "
            "without names, so the same band numbers may be other wavelengths. Name the bands of both in a config "
            f"(`bands:`). If the bands {format_list(bands)} do agree, remove `band_count` from {location}."
        )


def _check_sensor(source: Mapping[str, Any], location: str, layer: Layer, bands: list[str]) -> None:
    conflicting_bands = list_conflicting_bands(bands, source.get("sensor"), layer.sensor)
    if conflicting_bands:
        raise ArgumentError(
            f"normalize comes from {source['sensor']}, and layer {layer.name!r} is of {layer.sensor}, in which "
            f"{format_list(conflicting_bands)} are other wavelengths. Use imagery of the same sensor, or name the "
            f"bands by wavelength (red, nir). If the bands do agree, remove `sensor` from {location}."
        )


def _check_formulas(source: Mapping[str, Any], location: str, layer: Layer, bands: list[str]) -> None:
    if source.get("derive") is None or layer.formulas is None:
        return
    for band in bands:
        saved_formula = get_formula(source["derive"], band)
        formula = get_formula(layer.formulas, band)
        if saved_formula != formula:
            raise ArgumentError(
                f"Band {band!r} of layer {layer.name!r} is {_format_formula(formula)}, and in the data that normalize "
                f"comes from it was {_format_formula(saved_formula)}. Give both configs the same `derive`. If the "
                f"values do agree, remove `derive` from {location}."
            )


def has_numbered_bands(layer: Layer) -> bool:
    """Return whether any band has only a position for a name: `1`, `Band 1`, or Earth Engine's default `b1`."""
    if layer.bands == [f"b{number}" for number in range(1, len(layer.bands) + 1)]:
        return True
    return any(re.fullmatch(_NUMBERED_BAND_PATTERN, normalize_band_name(band)) for band in layer.bands)


def get_formula(formulas: Mapping[Any, Any] | None, band: str) -> str | None:
    """Return the formula of `band` in a spelling that ignores spaces, case and zero padding, or None."""
    for name, formula in (formulas or {}).items():
        if normalize_band_name(str(name)) == normalize_band_name(band):
            return normalize_band_name("".join(str(formula).split()))
    return None


def _format_formula(formula: str | None) -> str:
    return "not derived" if formula is None else f"derived as {formula!r}"
