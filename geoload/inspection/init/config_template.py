"""A generated config: its keys with the reason for each, and their text as YAML."""

import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from geoload.config.loading import UNDECIDED_VALUE

NO_EXAMPLE = object()  # The `value` of an undecided entry that has no example.
_UNDECIDED = object()  # It is written as DECIDE without quotes, unlike the string "DECIDE".
_PLAIN_SCALAR_PATTERN = re.compile(r"\w[\w./-]*")

type Subkeys = tuple[str | int, ...]


@dataclass(frozen=True)
class ConfigEntry:
    """A key of a config, and the reason that is written as its comment.

    An entry that `is_undecided` changes pixels or labels. It is written with the value DECIDE, so the config does not
    load until the user replaces that, and `value` is only an example. An entry that `is_optional` changes neither, and
    is commented out.
    """

    key: str
    value: object
    reason: str = ""
    is_undecided: bool = False
    is_optional: bool = False
    undecided_subkeys: Subkeys = ()  # The position of DECIDE inside `value`. If empty, it replaces all of `value`.

    @property
    def has_example(self) -> bool:
        """Whether `value` is a complete example for an undecided entry."""
        return self.value is not NO_EXAMPLE and not self.undecided_subkeys

    def format_yaml(self) -> str:
        """Return the entry as one line of YAML, without indentation."""
        value = self.value
        comment = self.reason
        if self.is_undecided:
            value = replace_nested(value, self.undecided_subkeys, _UNDECIDED)
            if self.has_example:
                comment += f". For example: {_format_value(self.value)}"
        line = f"{self.key}: {_format_value(value)}"
        if self.is_optional:
            line = f"# {line}"
        if comment:
            line += f"  # {_replace_unprintable(comment)}"
        return line


class _Explanation(NamedTuple):
    """An entry, and a sentence of its key and reason."""

    entry: ConfigEntry
    text: str


@dataclass
class ConfigTemplate:
    """The entries of a config, and notes about what it does not cover."""

    top_level_entries: list[ConfigEntry]
    layers: dict[str, list[ConfigEntry]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def list_guesses(self) -> list[str]:
        """Return the reason for each entry that is in effect."""
        return [text for entry, text in self._explain_entries() if not entry.is_undecided and not entry.is_optional]

    def list_decisions(self) -> list[str]:
        """Return the reason for each entry that the user must decide."""
        return [text for entry, text in self._explain_entries() if entry.is_undecided]

    def list_suggestions(self) -> list[str]:
        """Return the reason for each entry that is commented out."""
        return [text for entry, text in self._explain_entries() if entry.is_optional]

    def format_yaml(self) -> str:
        """Return the text of the config file."""
        lines = [f"# Note: {_replace_unprintable(note)}" for note in self.notes]
        lines += [entry.format_yaml() for entry in self.top_level_entries]
        lines.append("layers:")
        for name, entries in self.layers.items():
            lines.append(f"  {name}:")
            lines += [f"    {entry.format_yaml()}" for entry in entries]
        return "\n".join(lines) + "\n"

    def _explain_entries(self) -> list[_Explanation]:
        entries_by_prefix = {"": self.top_level_entries}
        for name, entries in self.layers.items():
            entries_by_prefix[f"{name}."] = entries
        return [
            _Explanation(entry, f"{prefix}{entry.key}: {entry.reason}.")
            for prefix, entries in entries_by_prefix.items()
            for entry in entries
            if entry.reason
        ]


def replace_nested(container: object, keys: Subkeys, value: object) -> object:
    """Return a copy of `container` that has `value` at `keys`. Missing mappings are created."""
    if not keys:
        return value
    mapping = container if isinstance(container, dict) else {}
    return {**mapping, keys[0]: replace_nested(mapping.get(keys[0]), keys[1:], value)}


def _format_value(value: object) -> str:
    """Return `value` in YAML's flow style, quoting a string only where necessary."""
    if value is _UNDECIDED:
        return UNDECIDED_VALUE
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_value, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_format_value(key)}: {_format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float) and value == int(value):
        return str(int(value))
    if isinstance(value, str) and value != UNDECIDED_VALUE and _PLAIN_SCALAR_PATTERN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _replace_unprintable(text: str) -> str:
    """Replace line breaks and control characters with spaces, so that `text` cannot escape from a comment."""
    return "".join(character if character.isprintable() else " " for character in text)
