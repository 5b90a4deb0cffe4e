"""The config keys `classes` and `ignore` of a raster layer, converted to pixel values."""

from dataclasses import dataclass

from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.tables.class_table import ClassTable
from geoload.catalog.tables.decimals import parse_number
from geoload.errors import ConfigError


@dataclass(frozen=True)
class RasterClasses:
    """The meaning of a raster layer's pixel values. Without the key `classes`, only `ignored_values` is set."""

    names: list[str] | None
    class_by_value: dict[float, int] | None
    class_indices: list[int] | None  # It includes the classes that no numeric value maps to.
    ignored_values: list[float]


def resolve_raster_classes(source: LayerSource) -> RasterClasses:
    """Validate the layer's `classes` and `ignore`, and convert their source values to numbers."""
    config = source.config
    location = source.location.join_key("classes")
    table = ClassTable.from_config(config.classes, config.ignore, location) if config.classes else None
    _check_numeric_values(source, "ignore", config.ignore)
    if isinstance(config.classes, dict):
        _check_numeric_values(source, "classes", list(config.classes))

    index_by_text = table.index_by_value if table else dict.fromkeys(config.ignore)
    index_by_value: dict[float, int | None] = {}
    for text, class_index in index_by_text.items():
        value = parse_number(text)
        if value is not None:
            index_by_value[value] = class_index
    ignored_values = [value for value, class_index in index_by_value.items() if class_index is None]
    if not table:
        return RasterClasses(names=None, class_by_value=None, class_indices=None, ignored_values=ignored_values)
    class_by_value = {value: class_index for value, class_index in index_by_value.items() if class_index is not None}
    if not class_by_value:
        raise ConfigError(f"{location}: ignores every value. Name a class.", path=location.path)
    class_indices = [class_index for class_index in index_by_text.values() if class_index is not None]
    return RasterClasses(table.names, class_by_value, class_indices, ignored_values)


def _check_numeric_values(source: LayerSource, key: str, texts: list[str]) -> None:
    for text in texts:
        if parse_number(text) is None and text.lower().strip(".") != "nan":
            raise ConfigError(
                f"{source.location.join_key(key)}: {text!r} is not a number. Write the raster's pixel values, as in "
                "{0: land}.",
                path=source.location.path,
            )
