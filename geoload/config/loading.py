"""Loading of a YAML config, with the line number of each key for later error messages."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from geoload.config.error_messages import format_validation_error
from geoload.config.location import ConfigKey, ConfigLocation
from geoload.config.model import Config
from geoload.config.schema import ConfigSchema, LayerSchema, get_model_type
from geoload.config.yaml_nodes import compose_document, is_null
from geoload.errors import AmbiguousSourceError, ConfigError
from geoload.filesystems.urls import redact_url
from geoload.utils.regular_files import reject_special_file

MAX_CONFIG_BYTES = 16 << 20
UNDECIDED_VALUE = "DECIDE"  # `geoload init` writes it for a key whose value the user must choose.
_DISABLED_BY_NULL = ("nodata", "quality")  # For these keys of a layer, null means `none` and not the default.
_ESCAPED_CHARACTER = re.compile("[\0\a\b\t\n\v\f\r\x1b\x85\u2028\u2029]")  # The results of `\t`, `\n`, `\L` and so on.


def load_config(path: Path) -> tuple[Config, ConfigLocation]:
    """Read and validate the config at `path`. Return it with the location of its root."""
    try:
        if reject_special_file(str(path)).st_size > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path}: is larger than {MAX_CONFIG_BYTES:,} bytes. Name files by a glob.", path=path)
        return parse_config(path.read_bytes(), path)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}). Check the path.", path=path) from error


def parse_config(content: bytes, path: Path) -> tuple[Config, ConfigLocation]:
    """Validate the YAML document `content`. Return it with the location of its root. Errors name `path`."""
    root = compose_document(content, path, ConfigSchema.model_fields)
    converter = _NodeConverter(str(path))
    values = converter.convert_node(root, ()) if root else {}
    undecided_locations = converter.undecided_locations
    if undecided_locations:
        sentences = " ".join(f"{location} is {UNDECIDED_VALUE}." for location in undecided_locations)
        raise AmbiguousSourceError(
            f"{sentences} Replace {UNDECIDED_VALUE} with a value; the comment on its line says how to choose.",
            undecided_locations[0].key,
            path=path,
        )
    root_location = ConfigLocation(str(path), converter.lines)
    try:
        return ConfigSchema.model_validate(values).to_config(), root_location
    except ValidationError as error:
        raise ConfigError(format_validation_error(error, root_location), path=path) from None


@dataclass
class _NodeConverter:
    """Converts YAML nodes to dicts, lists and strings, and records the line of each key.

    Scalars remain strings, because YAML's implicit typing would convert the band name `010` to 8.
    """

    path: str
    lines: dict[ConfigKey, int] = field(default_factory=lambda: {(): 1})
    undecided_locations: list[ConfigLocation] = field(default_factory=list)

    def convert_node(self, node: yaml.Node, key: ConfigKey) -> Any:
        self.lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            return self._convert_scalar(node, key)
        mapping = {}
        for name_node, value_node in node.value:
            name = name_node.value
            if is_null(value_node) and _is_unset_by_null(key, name):
                continue
            self.lines[*key, name] = name_node.start_mark.line + 1
            mapping[name] = self.convert_node(value_node, (*key, name))
        return mapping

    def _convert_scalar(self, node: yaml.ScalarNode, key: ConfigKey) -> str:
        text: str = node.value
        location = ConfigLocation(self.path, self.lines, key)
        if text == UNDECIDED_VALUE and node.style is None:  # In quotes, it is ordinary text.
            self.undecided_locations.append(location)
        if node.style == '"' and _is_path_key(key) and _ESCAPED_CHARACTER.search(text):
            raise ConfigError(
                f"{location} is {redact_url(text)!r}, because a backslash in double quotes starts an escape sequence. "
                "Write the path with forward slashes, or in single quotes.",
                path=self.path,
            )
        is_empty = is_null(node) and not text
        if is_empty and get_model_type(key[:-1]) is LayerSchema and key[-1] in _DISABLED_BY_NULL:
            raise ConfigError(
                f"{location} has no value. Write `none` to disable it, or remove the key to keep its default.",
                path=self.path,
            )
        return text


def _is_unset_by_null(parent_key: ConfigKey, name: str) -> bool:
    """Return whether a null value for the key `name` is equivalent to omitting the key."""
    if parent_key == ("split",):
        return True
    model_type = get_model_type(parent_key)
    return model_type is not None and name in model_type.model_fields and name not in _DISABLED_BY_NULL


def _is_path_key(key: ConfigKey) -> bool:
    match key:
        case ("root" | "scenes" | "split", *_):
            return True
        case ("layers", _, "files" | "stac", *_) | ("layers", _, "quality", "files", *_):
            return True
    return False
