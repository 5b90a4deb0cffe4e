"""The mapping from source values to class indices, for rasters, vector attributes and scene labels."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from geoload.catalog.tables.decimals import is_integer_text, parse_number
from geoload.config.location import ConfigLocation
from geoload.config.model import Classes
from geoload.errors import ConfigError
from geoload.utils.formatting import format_number, format_suggestion
from geoload.utils.text import normalize_unicode

IGNORE_CLASS = "ignore"  # In a config, this class name marks a value as unlabeled.


def select_integer_dtype(values: Collection[float]) -> str:
    """Return the name of the smallest integer dtype that represents all `values`."""
    return np.result_type(np.min_scalar_type(int(min(values))), np.min_scalar_type(int(max(values)))).name


def normalize_class_value(text: str) -> str:
    """Return a key that is equal for equal source values, such as "3", "03" and "3.0"."""
    number = parse_number(text)
    if number is None:
        return normalize_unicode(text.strip())
    return format_number(number)


def normalize_spelling(name: str) -> str:
    """Return a key that is equal for names that differ only in case, width, whitespace or trailing punctuation."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".,\0").split())


@dataclass(frozen=True)
class ClassTable:
    """The classes of a layer or of the scene labels, and the class index of each source value."""

    names: list[str] | None  # The name of each class index, or None if the classes are only integers.
    index_by_value: dict[str, int | None]  # The keys are from `normalize_class_value`. None marks an ignored value.

    @classmethod
    def from_config(cls, classes: Classes, ignored_values: Collection[str], location: ConfigLocation) -> Self:
        """Create the table for the config key `classes`, which is a list, `{value: index}` or `{value: name}`."""
        ignored_keys: dict[str, int | None] = dict.fromkeys(map(normalize_class_value, ignored_values))
        if isinstance(classes, list):
            name_by_value = _expand_class_list(classes, location)
        elif all(is_integer_text(target) or target == IGNORE_CLASS for target in classes.values()):
            index_by_value = {normalize_class_value(value): _parse_index(target) for value, target in classes.items()}
            return cls(None, index_by_value | ignored_keys)
        else:
            name_by_value = _sort_by_index_values(classes)
        names = [name for name in dict.fromkeys(name_by_value.values()) if name != IGNORE_CLASS]
        index_by_name = {name: index for index, name in enumerate(names)}
        index_by_value = {
            normalize_class_value(value): index_by_name.get(name) for value, name in name_by_value.items()
        }
        return cls(names, index_by_value | ignored_keys)

    @classmethod
    def from_values(
        cls,
        values: Collection[str],
        ignored_values: Collection[str],
        location: ConfigLocation,
        background: str | None = None,
    ) -> Self:
        """Create the table for the distinct `values` in the data.

        An integer is the index of its class. Names are indexed in sorted order, and `background` becomes class 0
        unless it is among the values.
        """
        ignored_keys: dict[str, int | None] = dict.fromkeys(map(normalize_class_value, ignored_values))
        keys = set(map(normalize_class_value, values)) - ignored_keys.keys()
        are_integers = all(map(is_integer_text, keys))
        if are_integers and (background is None or is_integer_text(background)):
            background_key = normalize_class_value(background or "0")
            return cls(None, {key: int(key) for key in keys | {background_key}} | ignored_keys)
        if keys and are_integers:
            raise ConfigError(
                f"{location}: has numbered classes, but the background is {background!r}. Set it to an integer.",
                path=location.path,
            )
        names = sorted(keys)
        if background is not None and normalize_class_value(background) not in keys:
            names.insert(0, normalize_class_value(background))
        _check_class_names(names, keys, location)
        return cls(names, {name: index for index, name in enumerate(names)} | ignored_keys)

    def get_index(self, value: str, context: object, path: str) -> int | None:
        """Return the class index of a source value, or None if it is ignored. An error starts with `context`."""
        key = normalize_class_value(value)
        if key not in self.index_by_value:
            hint = format_suggestion(value, self.index_by_value)
            raise ConfigError(f"{context}: {value!r} is not in `classes`. Add it. {hint}", path=path)
        return self.index_by_value[key]

    def resolve_class(self, name: str, location: ConfigLocation) -> int | None:
        """Return the class index for `burn` or `background`, which is a class name, a source value or `ignore`."""
        if name == IGNORE_CLASS:
            return None
        if self.names is None and is_integer_text(name):
            return _parse_index(name)
        if self.names and name in self.names:
            return self.names.index(name)
        return self.get_index(name, location, location.path)


def _parse_index(text: str) -> int | None:
    return None if text == IGNORE_CLASS else int(float(text))


def _expand_class_list(classes: list[str], location: ConfigLocation) -> dict[str, str]:
    """Return the class name of each source value.

    A list of integers gives the source values in order. In any other list, a class's index is also a source value.
    """
    if len(set(map(normalize_class_value, classes))) < len(classes):
        raise ConfigError(
            f"{location}: lists a class twice. To merge values, write {{value: name}}.", path=location.path
        )
    name_by_value = {name: name for name in classes}
    if all(map(is_integer_text, classes)):
        return name_by_value
    return {str(index): name for index, name in enumerate(classes)} | name_by_value


def _sort_by_index_values(name_by_value: dict[str, str]) -> dict[str, str]:
    """Sort the mapping if its values are 0, 1, 2 and so on, so that `{1: water, 0: land}` keeps those indices."""
    name_by_key = {normalize_class_value(value): name for value, name in name_by_value.items() if name != IGNORE_CLASS}
    class_count = len(set(name_by_key.values()))
    if name_by_key.keys() != set(map(str, range(class_count))):
        return name_by_value
    return {key: name_by_key[key] for key in sorted(name_by_key, key=int)} | name_by_value


def _check_class_names(names: list[str], source_values: set[str], location: ConfigLocation) -> None:
    """Raise `ConfigError` if a name is probably a misspelling of another, or a comma-separated list of others."""
    name_by_spelling: dict[str, str] = {}
    for name in names:
        first_name = name_by_spelling.setdefault(normalize_spelling(name), name)
        if first_name != name:
            raise ConfigError(
                f"{location}: has the classes {first_name!r} and {name!r}. Use one spelling, or list both in "
                "`classes`.",
                path=location.path,
            )
        if "," in name and any(part.strip() in source_values for part in name.split(",")):
            raise ConfigError(
                f"{location}: has the class {name!r}. Join several with `;`, or list it in `classes`.",
                path=location.path,
            )
