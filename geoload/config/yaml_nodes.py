"""Composition of a YAML document into nodes, with merge keys resolved and its expanded size bounded."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, override

import yaml

from geoload.errors import ConfigError

MAX_CONFIG_VALUES = 1_000_000
MAX_CONFIG_DEPTH = 16
_NULL_SPELLINGS = ("", "~", "null", "Null", "NULL")
_COMMENTS = re.compile(rb"(?:#[^\r\n]*+\s*+)++")
_VALUE_INDICATORS = (b",", b"- ", b"-\n", b"-\r", b": ", b":\n", b":\r")


class _Extent(NamedTuple):
    """The size of a node with its aliases expanded."""

    value_count: int
    height: int


_SCALAR_EXTENT = _Extent(value_count=1, height=0)
_RECURSIVE_EXTENT = _Extent(value_count=0, height=MAX_CONFIG_DEPTH + 1)


class _BoundedLoader(yaml.BaseLoader):
    """A loader that counts each alias as the values it expands to, without expanding it."""

    def __init__(self, content: bytes, path: Path, max_value_count: int) -> None:
        super().__init__(content)
        self.merged_nodes: set[yaml.Node] = set()
        self._path = path
        self._max_value_count = max_value_count
        self._depth = 0
        self._value_count = 0
        self._extents: dict[yaml.Node, _Extent] = {}  # It has an item for each complete collection.

    @override
    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_alias = self.check_event(yaml.AliasEvent)
        is_key = isinstance(parent, yaml.MappingNode) and index is None
        initial_count = self._value_count
        self._check_limits(self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        assert node is not None
        self._depth -= 1
        if isinstance(node, yaml.ScalarNode):
            if not is_key:
                self._value_count += 1
        elif is_key:
            raise self._create_error(
                node, "a key is a list or a mapping. Put a value that starts with a brace in quotes."
            )
        elif is_alias:
            # A collection that is not complete yet contains this alias, so it has no finite height.
            extent = self._extents.get(node, _RECURSIVE_EXTENT)
            self._value_count += extent.value_count
            self._check_limits(self._depth + extent.height)
        else:
            self._value_count += 1
            if isinstance(node, yaml.MappingNode):
                node.value = self._merge_pairs(node.value)
            self._extents[node] = _Extent(self._value_count - initial_count, self._compute_height(node))
        return node

    def _check_limits(self, depth: int) -> None:
        if depth > MAX_CONFIG_DEPTH or self._value_count > self._max_value_count:
            raise _create_limit_error(self._path, self._max_value_count)

    def _compute_height(self, node: yaml.Node) -> int:
        children = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else node.value
        return max((1 + self._extents.get(child, _SCALAR_EXTENT).height for child in children), default=0)

    def _merge_pairs(self, pairs: list[tuple[yaml.Node, yaml.Node]]) -> list[tuple[yaml.Node, yaml.Node]]:
        """Return `pairs` with the mappings of `<<` in its position. Explicit keys win, and then earlier mappings."""
        explicit_names = set()
        merged_pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in pairs:
            if key.value == "<<" and _is_plain_scalar(key):
                mappings = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for mapping in mappings:
                    if not isinstance(mapping, yaml.MappingNode):
                        raise self._create_error(
                            key, "`<<` merges only mappings. Write `<<: *NAME` or a list of those."
                        )
                    self.merged_nodes.add(mapping)
                    for merged_key, merged_value in mapping.value:
                        merged_pairs.setdefault(merged_key.value, (merged_key, merged_value))
            elif key.value in explicit_names:
                raise self._create_error(key, f"the key {key.value!r} appears twice. Keep one.")
            else:
                explicit_names.add(key.value)
                merged_pairs[key.value] = key, value
        return list(merged_pairs.values())

    def _create_error(self, node: yaml.Node, message: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {node.start_mark.line + 1}: {message}", path=self._path)


def compose_document(
    content: bytes, path: Path, known_keys: Collection[str], *, max_value_count: int = MAX_CONFIG_VALUES
) -> yaml.Node | None:
    """Return the root node, or None for an empty document.

    A top-level key that is not among `known_keys` is omitted if it only holds a mapping that `<<` merges elsewhere.
    """
    # Parsing a million values takes many seconds, so the punctuation is counted first to reject a larger document.
    uncommented_content = _COMMENTS.sub(b"", content)
    if sum(map(uncommented_content.count, _VALUE_INDICATORS)) > max_value_count:
        raise _create_limit_error(path, max_value_count)
    try:
        loader = _BoundedLoader(content, path, max_value_count)
        root = loader.get_single_node()
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # The last two come from an escape such as \UFFFFFFFF.
        raise _create_syntax_error(error, content, path) from None
    if isinstance(root, yaml.MappingNode):
        root.value = [
            (key, value) for key, value in root.value if key.value in known_keys or value not in loader.merged_nodes
        ]
    return root


def is_null(node: yaml.Node) -> bool:
    """Return whether `node` is an unquoted spelling of null."""
    return _is_plain_scalar(node) and node.value in _NULL_SPELLINGS


def _is_plain_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None


def _create_limit_error(path: Path, max_value_count: int) -> ConfigError:
    return ConfigError(
        f"{path}: has more than {MAX_CONFIG_DEPTH} levels or {max_value_count:,} values, with its aliases expanded. "
        "Name files by a glob or in a `scenes` table.",
        path=path,
    )


def _create_syntax_error(error: Exception, content: bytes, path: Path) -> ConfigError:
    """Return an error without PyYAML's message, which quotes the line and so may reveal a signed URL."""
    mark = getattr(error, "problem_mark", None)
    location = f"{path}, line {mark.line + 1}" if mark else str(path)
    reason = getattr(error, "problem", None) or getattr(error, "reason", "invalid escape sequence")
    if isinstance(error, yaml.reader.ReaderError):
        hint = "Its encoding is not UTF-8, or it has control characters. Save it as UTF-8."
    elif "escape" in reason:
        hint = "A backslash in double quotes starts an escape sequence. Write paths with forward slashes."
    elif "\N{NO-BREAK SPACE}".encode() in content:
        hint = "It has no-break spaces (U+00A0), which YAML treats as text. Replace them with ordinary spaces."
    else:
        hint = "Indent with spaces, quote globs and templates, and write paths with forward slashes."
    return ConfigError(f"{location}: is not valid YAML ({reason}). {hint}", path=path)
