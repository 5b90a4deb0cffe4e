"""Path templates, such as `S2/{scene}/{band}.tif`."""

import copy
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, Self

from geoload.catalog.tables.column_names import normalize_column_name
from geoload.errors import SourceError
from geoload.filesystems.urls import strip_query
from geoload.utils.text import normalize_unicode

MAX_WILDCARDS = 24
FIELD_REGEX = re.compile(r"\{(?P<name>[^{}:/,]+)(?::(?P<format>[^{}]*))?\}")
# An ISO 8601 date with an optional time. Separators are optional, and the time may use `-` instead of `:`.
DATE_PATTERN = (
    r"(?<![0-9])[0-9]{4}(-?)[0-9]{2}\1[0-9]{2}(?:[T ][0-9]{2}([:-]?)[0-9]{2}\2[0-9]{2}(?:\.[0-9]+)?Z?)?+(?![0-9])"
)
_LENIENT_DATE_PATTERN = rf"{DATE_PATTERN}|(?<![0-9])[0-9]{{4}}[-_.][0-9]{{1,2}}[-_.][0-9]{{1,2}}(?![0-9])"
_FIELD_OR_WILDCARD = re.compile(rf"{FIELD_REGEX.pattern}|(?<![^/])\*\*/|\*+|\?")
_PATTERN_BY_DIRECTIVE = {"Y": "[0-9]{4}", "j": "[0-9]{3}", "b": "[A-Za-z]{3}"} | dict.fromkeys("ymdHMS", "[0-9]{2}")

type FieldValues = dict[str, str]  # The text of each field, by name.
type _MatchState = tuple[int, tuple[tuple[str, str], ...]]  # An offset in the path, and the field values before it.


class _Token(NamedTuple):
    """A literal, a wildcard or a field of a template."""

    text: str  # For a field, this is the equivalent glob.
    is_literal: bool = False
    field_name: str | None = None


class PathTemplate:
    """A relative path with fields and wildcards.

    A field captures at least one character of one path component. A repeated field must match the same text. `*` and
    `?` match without capturing, and `**/` matches any number of directories.
    """

    def __init__(self, text: str) -> None:
        self.text = normalize_unicode(text)
        self._tokens, self._time_format = self._parse_tokens()
        self.field_names = list(dict.fromkeys(token.field_name for token in self._tokens if token.field_name))
        self.has_wildcards = any(not token.is_literal and not token.field_name for token in self._tokens)
        if sum(not token.is_literal for token in self._tokens) > MAX_WILDCARDS:
            raise SourceError(f"{self}: has over {MAX_WILDCARDS} fields and wildcards. Simplify it.", path=self)
        self._time_regex = re.compile(self._build_time_pattern())

    def __str__(self) -> str:
        """Return the text without the query of a URL, which may contain a signature."""
        return strip_query(self.text)

    @property
    def glob(self) -> str:
        """A glob that matches a superset of the template's paths."""
        return "".join(token.text.replace("[", "[[]") if token.is_literal else token.text for token in self._tokens)

    def fill_fields(self, field_values: Mapping[str, str]) -> str:
        """Return the text with `field_values` substituted. Other fields remain as they are."""
        return FIELD_REGEX.sub(
            lambda match: field_values.get(normalize_column_name(match["name"]), match[0]), self.text
        )

    def match_path(self, path: str) -> list[FieldValues]:
        """Return the field values for each distinct way in which `path` matches."""
        path = normalize_unicode(path)
        if "." in self._tokens[-1].text:
            path = _lower_suffix(path)
        # Advancing an ordered set of states token by token finds all matches without backtracking.
        states: dict[_MatchState, None] = {(0, ()): None}
        for token, next_token in zip(self._tokens, [*self._tokens[1:], None], strict=True):
            next_literal = next_token.text if next_token else ""
            next_states: dict[_MatchState, None] = {}
            for start, items in states:
                field_values = dict(items)
                for end in self._iter_token_ends(token, path, start, field_values, next_literal):
                    if token.field_name:
                        next_values = field_values | {token.field_name: path[start:end]}
                        next_states[end, tuple(next_values.items())] = None
                    else:
                        next_states[end, items] = None
            states = next_states
        return [dict(items) for offset, items in states if offset == len(path)]

    def make_lenient(self) -> Self:
        """Return a template for paths in lower case, which also accepts dates such as `2020-1-2`."""
        lenient_template = copy.copy(self)
        lenient_template._tokens = [token._replace(text=token.text.lower()) for token in self._tokens]
        time_pattern = self._time_regex.pattern if self._time_format else _LENIENT_DATE_PATTERN
        lenient_template._time_regex = re.compile(time_pattern, re.IGNORECASE)
        return lenient_template

    def parse_time(self, text: str, path: str) -> float:
        """Return the POSIX seconds for the value of `{time}`, which is in UTC. An error names `path`."""
        try:
            if self._time_format is None:
                date = datetime.fromisoformat(re.sub(r"(?<=[T ])(..)-(..)-", r"\1:\2:", text))
            else:
                date = datetime.strptime(text, self._time_format)
                # `strptime` converts day 366 of a common year to the first day of the next.
                if date.strftime(self._time_format).lower() != text.lower():
                    raise ValueError("there is no such day")
        except ValueError as error:
            raise SourceError(
                f"{path}: {text!r} is not a date ({error}). Give its format, as in {{time:%Y%j}} or {{time:%d%m%Y}}.",
                path=path,
            ) from None
        return date.replace(tzinfo=UTC).timestamp()

    def _parse_tokens(self) -> tuple[list[_Token], str | None]:
        """Return the tokens and the format of `{time}`. A literal, which may be empty, surrounds each other token."""
        tokens = []
        time_format = None
        offset = 0
        for match in _FIELD_OR_WILDCARD.finditer(self.text):
            field_name = normalize_column_name(match["name"] or "") or None
            if match["format"]:
                if field_name != "time":
                    raise SourceError(f"{self}: only {{time}} takes a format. Write {{{match['name']}}}.", path=self)
                time_format = match["format"]
            tokens.append(_Token(self.text[offset : match.start()], is_literal=True))
            if field_name:
                component_count = match[0].count("/") + 1  # A time format may span directories.
                tokens.append(_Token("/".join(["?*"] * component_count), field_name=field_name))
            else:
                tokens.append(_Token(match[0]))
            offset = match.end()
        tokens.append(_Token(_lower_suffix(self.text[offset:]), is_literal=True))
        return tokens, time_format

    def _iter_token_ends(
        self, token: _Token, path: str, start: int, field_values: FieldValues, next_literal: str
    ) -> Iterator[int]:
        """Yield each offset in `path` at which `token` can end, if it begins at `start` and precedes `next_literal`."""
        required_text = token.text if token.is_literal else field_values.get(token.field_name or "")
        if required_text is not None:
            if path.startswith(required_text, start):
                yield start + len(required_text)
        elif token.field_name == "time":
            match = self._time_regex.match(path, start)
            if match:
                yield match.end()
        elif token.text == "**/":
            yield start
            yield from (index + 1 for index in range(start, len(path)) if path[index] == "/")
        else:
            min_end = start + 1 if token.field_name or token.text == "?" else start
            max_end = path.find("/", start)
            if max_end < 0:
                max_end = len(path)
            if token.text == "?":
                max_end = min(max_end, min_end)
            end = path.find(next_literal, min_end)
            while 0 <= end <= max_end:
                yield end
                end = path.find(next_literal, end + 1)

    def _build_time_pattern(self) -> str:
        """Return the regular expression for the value of `{time}`."""
        if self._time_format is None:
            return DATE_PATTERN
        parts = re.split("%(.?)", self._time_format)  # Literals alternate with directives.
        directives = parts[1::2]
        has_duplicates = len(set(directives)) < len(directives)
        if not directives or has_duplicates or not set(directives) <= _PATTERN_BY_DIRECTIVE.keys():
            raise SourceError(
                f"{self}: a time format takes %{' %'.join(_PATTERN_BY_DIRECTIVE)}, once each. Correct it.", path=self
            )
        return "".join(
            _PATTERN_BY_DIRECTIVE[part] if index % 2 else re.escape(part) for index, part in enumerate(parts)
        )


def _lower_suffix(path: str) -> str:
    """Return `path` with its suffix in lower case, so that `.TIF` matches `.tif`."""
    stem, dot, suffix = path.rpartition(".")
    if not dot or "/" in suffix:
        return path
    return stem + dot + suffix.lower()
