"""Comparison of a file name with a glob, regardless of its case and of the spelling of its TIFF suffix."""

import functools
import os
import re

from geoload.formats.suffixes import TIFF_SUFFIXES

_WORD = re.compile(r"[^\W\d_]+")
_CHARACTER_CLASS = re.compile(r"\[[^\]]*\]")


def replace_tiff_suffix(name: str, pattern: str) -> str:
    """Return `name` with the suffix of `pattern` in lower case, if both have a TIFF suffix."""
    stem, suffix = os.path.splitext(name)
    pattern_suffix = os.path.splitext(pattern)[1].lower()
    if suffix.lower() in TIFF_SUFFIXES and pattern_suffix in TIFF_SUFFIXES:
        return stem + pattern_suffix
    return name


def respell_name(name: str, glob: str) -> str:
    """Return `name` with the TIFF suffix of `glob`, and with its case in each whole word that both have.

    The result for `c_s2.tif` matches `*_S2.tif`, but the result for `thumbnail.tif` does not match `T*.tif`.
    """
    words = _index_words(glob)
    return _WORD.sub(lambda match: words.get(match[0].lower(), match[0]), replace_tiff_suffix(name, glob))


@functools.lru_cache(maxsize=64)
def _index_words(glob: str) -> dict[str, str]:
    """Return the literal words of `glob`, by their lower case."""
    return {word.lower(): word for word in _WORD.findall(_CHARACTER_CLASS.sub("?", glob))}
