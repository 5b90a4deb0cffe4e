"""Validation of the config key `share_stats`."""

from collections.abc import Mapping

from geoload.config.location import ConfigLocation
from geoload.config.model import Config
from geoload.errors import ConfigError
from geoload.model.layer import NO_SHARED_STATS, Layer
from geoload.utils.formatting import format_list, format_suggestion


def validate_share_stats(config: Config, layers: Mapping[str, Layer], root_location: ConfigLocation) -> None:
    """Raise `ConfigError` unless each `share_stats` leads to an image layer that has all the bands of its layer.

    `layers` holds the layers that were opened, which may be fewer than those of `config`.
    """
    image_names = [name for name, layer_config in config.layers.items() if layer_config.resolve_kind(name) == "image"]
    for name, layer in layers.items():
        if layer.share_stats is None:
            continue
        location = root_location.join_key("layers", name, "share_stats")
        if layer.kind != "image":
            raise ConfigError(f"{location}: applies only to `kind: image`. Remove it.", path=root_location.path)
        if layer.share_stats == NO_SHARED_STATS:
            continue
        target_name = _get_target_name(config, name)
        choices = [choice for choice in image_names if choice != name]
        if target_name not in choices:
            hint = format_suggestion(layer.share_stats, [*choices, NO_SHARED_STATS])
            raise ConfigError(
                f"{location} is {layer.share_stats!r}, which is not another image layer. {hint}",
                path=root_location.path,
            )
        _check_no_cycle(config, name, location)
        if target_name in layers:
            _check_bands(layer, layers[target_name], location)


def _get_target_name(config: Config, name: str) -> str | None:
    """Return the layer that the `share_stats` of layer `name` refers to. `image` refers to the first layer."""
    value = config.layers[name].share_stats
    if value == "image":
        return next(iter(config.layers))
    return None if value == NO_SHARED_STATS else value


def _check_no_cycle(config: Config, name: str, location: ConfigLocation) -> None:
    chain: list[str] = []
    next_name: str | None = name
    while next_name in config.layers and next_name not in chain:
        chain.append(next_name)
        next_name = _get_target_name(config, next_name)
    if next_name in chain:
        raise ConfigError(
            f"{location}: the layers {format_list(chain)} refer to each other in a cycle. Remove `share_stats` from "
            "the layer whose statistics the others should use.",
            path=location.path,
        )


def _check_bands(layer: Layer, target: Layer, location: ConfigLocation) -> None:
    missing_bands = [band for band in layer.bands if not target.has_band(band)]
    if missing_bands:
        raise ConfigError(
            f"{location}: layer {target.name!r} has no statistics for the bands {format_list(missing_bands)}, since "
            f"its bands are {format_list(target.bands)}. Give both layers the same `bands`, or set "
            "`share_stats: none`.",
            path=location.path,
        )
