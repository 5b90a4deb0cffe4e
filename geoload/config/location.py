"""The location of a key in a config, for error messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

type ConfigKey = tuple[str | int, ...]  # The mapping keys and list indices from the root to a value.


@dataclass(frozen=True)
class ConfigLocation:
    """A key of a config. Its string form is `config.yaml, line 5: layers.image.scale`.

    For a source without a config, `lines` is empty and the string form is only `path`.
    """

    path: str
    lines: Mapping[ConfigKey, int] = field(default_factory=dict)  # The line number of each key of the config.
    key: ConfigKey = ()

    def join_key(self, *key: str | int) -> Self:
        """Return the location of `key` below this one."""
        return replace(self, key=(*self.key, *key))

    @property
    def file_and_line(self) -> str:
        """The path and the line number of this key, or of its nearest ancestor that the config contains."""
        for length in range(len(self.key), -1, -1):
            line = self.lines.get(self.key[:length])
            if line is not None:
                return f"{self.path}, line {line}"
        return self.path

    def __str__(self) -> str:
        if not self.lines:
            return self.path
        dotted_key = ".".join(map(str, self.key))
        return f"{self.file_and_line}: {dotted_key or 'the config'}"
