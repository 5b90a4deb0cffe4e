"""The names of the arrays and axes of a store."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from geoload.errors import ConfigError
from geoload.model.layer import Layer

_SHARED_NAMES = (
    "scene",
    "statistic",
    "digest_byte",
    "yx",
    "coefficient",
    "class",
    "split",
    "split_regions",
    "region",
    "region_field",
    "scene_crs",
    "scene_shape",
    "scene_transform",
    "scene_label",
)
_LAYER_SUFFIXES = ("", "_valid", "_summary", "_scale", "_offset", "_time", "_source", "_shard", "_shard_id")
_AXIS_NAMES = ("tile", "band", "y", "x", "x_byte", "frame", "frame_scene", "tile_scene", "tile_frame", "tile_origin")


def get_axis_prefix(layer_name: str, layer_names: Iterable[str]) -> str:
    """Return the prefix of a layer's axis names, which is empty for the first layer.

    Layers differ in their numbers of tiles and bands, and xarray requires a single length for each axis name.
    """
    return "" if layer_name == next(iter(layer_names)) else f"{layer_name}_"


def get_frame_axis(layer_name: str, layers: Mapping[str, Layer]) -> str:
    """Return the name of the axis along a layer's frames. Without a time series, its frames are the scenes."""
    if layers[layer_name].series:
        return f"{get_axis_prefix(layer_name, layers)}frame"
    return "scene"


def list_reserved_names(layer_names: Collection[str]) -> list[str]:
    """Return the name of every array and axis that a store of these layers may have."""
    array_names = [name + suffix for name in layer_names for suffix in _LAYER_SUFFIXES]
    axis_names = [get_axis_prefix(name, layer_names) + axis for name in layer_names for axis in _AXIS_NAMES]
    return [*_SHARED_NAMES, *array_names, *axis_names]


def check_layer_names(layer_names: Collection[str]) -> None:
    """Raise `ConfigError` if two names in a store of these layers would be equal, ignoring case."""
    ((name, count),) = Counter(name.lower() for name in list_reserved_names(layer_names)).most_common(1)
    if count > 1:
        raise ConfigError(f"A store needs the name {name!r} for itself. Rename the layer that takes it.")
