"""Formatting of values for messages and reports."""

import difflib
import math
from collections.abc import Iterable
from datetime import UTC, datetime

_MEGABYTE = 1e6
_GIGABYTE = 1e9
# These bound the time that the search for a similar name takes.
_MAX_COMPARED_LENGTH = 200
_MAX_COMPARED_CHOICES = 10_000


def format_size(nbytes: int) -> str:
    """Return a size in decimal units, as in `1.5 GB` or `20.0 MB`."""
    if nbytes >= _GIGABYTE:
        return f"{nbytes / _GIGABYTE:,.1f} GB"
    return f"{nbytes / _MEGABYTE:,.1f} MB"


def format_number(value: float) -> str:
    """Return `value` with all its digits, and without a decimal point if it is an integer."""
    if math.isfinite(value) and value == int(value):
        return str(int(value))
    return str(value)


def format_date(posix_seconds: float) -> str:
    """Return the UTC time in ISO 8601, or only the date if the time is midnight."""
    return datetime.fromtimestamp(posix_seconds, UTC).isoformat().removesuffix("+00:00").removesuffix("T00:00:00")


def format_list(items: Iterable[object], max_count: int = 16) -> str:
    """Return up to `max_count` items separated by commas, followed by the number of omitted items."""
    texts = [str(item) for item in items]
    text = ", ".join(texts[:max_count])
    if len(texts) > max_count:
        text += f" and {len(texts) - max_count:,} more"
    return text


def format_count(count: int, noun: str) -> str:
    """Return the count with the singular or the regular plural of `noun`, as in `1,024 tiles`."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_suggestion(unknown_name: object, choices: Iterable[str]) -> str:
    """Return a hint that lists `choices`, and names the one that resembles `unknown_name` if there is any."""
    choices = list(choices)
    hint = f"Choose from: {format_list(choices)}."
    matches = difflib.get_close_matches(str(unknown_name)[:_MAX_COMPARED_LENGTH], choices[:_MAX_COMPARED_CHOICES], n=1)
    if matches:
        return f"Did you mean {matches[0]!r}? {hint}"
    return hint
