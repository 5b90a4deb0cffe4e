"""The config entries of a label layer that its raster or vector files suggest."""

import re

from geoload.errors import AmbiguousSourceError, GeoloadError
from geoload.formats.source_file import SourceFile
from geoload.inspection.init.config_template import ConfigEntry
from geoload.inspection.init.distinct_values import MAX_LISTED_VALUE_COUNT, sample_distinct_values
from geoload.utils.formatting import format_list, format_number

_CLASS_ATTRIBUTE_PATTERN = re.compile(
    r"(class|label|category|land_?cover|land_?use|crop)_?(name|type|id)?", re.IGNORECASE
)
_MAX_CLASS_COUNT = 256
_MIN_DENSE_CLASS_COUNT = 128  # Among fewer classes, 255 is probably a fill value.
_MAX_LISTED_ATTRIBUTE_COUNT = 8


def guess_raster_label_entries(files: list[SourceFile]) -> list[ConfigEntry]:
    """Return a layer's `kind`, `ignore` and `classes`, from the values in a sample of its `files`."""
    values = sample_distinct_values(files, exclude_nodata=True)
    if len(values) > _MAX_CLASS_COUNT or any(value != int(value) for value in values):
        return [ConfigEntry("kind", "values", "the labels hold too many or fractional values for classes")]
    if values == [0, 255]:
        return [ConfigEntry("classes", {"0": "background", "255": "object"}, "the labels hold 0 and 255")]

    entries = []
    is_255_fill = 1 < len(values) < _MIN_DENSE_CLASS_COUNT
    fill_values = [int(value) for value in values if value < 0 or (value == 255 and is_255_fill)]
    if fill_values:
        entries.append(ConfigEntry("ignore", fill_values, f"{format_list(fill_values)} seems to mark unlabeled pixels"))
    class_values = [value for value in values if value not in fill_values]
    name_by_value = {format_number(value): f"class {format_number(value)}" for value in class_values}
    if len(class_values) < 2 or class_values == list(range(len(class_values))):
        reason = "name the classes; these values are in a sample of the labels"
        entries.append(ConfigEntry("classes", name_by_value, reason, is_optional=True))
    else:
        reason = (
            f"a sample of the labels holds {format_list(name_by_value, MAX_LISTED_VALUE_COUNT)}, and a loss expects 0 "
            "to N - 1: name every value to number the classes in that order, or delete this line to keep the values"
        )
        entries.append(ConfigEntry("classes", name_by_value, reason, is_undecided=True))
    return entries


def guess_vector_label_entries(files: list[SourceFile]) -> list[ConfigEntry]:
    """Return a layer's `attribute`, `classes` and `background`, or `burn` if no attribute seems to hold a class."""
    from geoload.formats.features import read_attribute_names  # It needs the `vector` extra.

    attribute_names = read_attribute_names(files[0].path)
    for name in filter(_CLASS_ATTRIBUTE_PATTERN.fullmatch, attribute_names):
        class_names = _read_class_names(files, name)
        if class_names is not None:
            return _create_attribute_entries(name, class_names)
    reason = "every feature is class 1, and all other pixels are class 0"
    if attribute_names:
        reason += f"; for classes use `attribute`, one of: {format_list(attribute_names, _MAX_LISTED_ATTRIBUTE_COUNT)}"
    return [ConfigEntry("burn", 1, reason)]


def _read_class_names(files: list[SourceFile], attribute_name: str) -> list[str] | None:
    """Return the sorted values of an attribute, or None if it is unreadable or some feature lacks a value."""
    from geoload.formats.features import read_vector_header

    values: set[str] = set()
    try:
        for file in files:
            values.update(read_vector_header(file, None, attribute_name, False).attribute_values)
    except AmbiguousSourceError:  # The text needs `encoding`, which the trial opening adds.
        return []
    except GeoloadError:  # The trial opening reports the error.
        return None
    return None if "" in values else sorted(values)


def _create_attribute_entries(attribute_name: str, class_names: list[str]) -> list[ConfigEntry]:
    entries = [ConfigEntry("attribute", attribute_name, f"the attribute {attribute_name!r} seems to hold the class")]
    if not all(map(str.isdigit, class_names)):
        reason = "their order gives the class ids; add the background's class if it has one"
        entries.append(ConfigEntry("classes", class_names, reason))
    reason = "`ignore` if the area outside the features was never labeled, or else the name of its class"
    entries.append(ConfigEntry("background", "ignore", reason, is_undecided=True))
    return entries
