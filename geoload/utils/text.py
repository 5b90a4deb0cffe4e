"""Ordering and comparison of names."""

import re
import unicodedata


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that ignores case and orders digits by value, so that `B8` precedes `B8A`, `B9` and `B10`."""
    parts = re.split(r"([0-9]+)", name.casefold())  # The parts at odd indices are the digits.
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def normalize_unicode(text: str) -> str:
    """Return the composed form (NFC). macOS stores an accented letter as two characters, and users type one."""
    return unicodedata.normalize("NFC", text)
