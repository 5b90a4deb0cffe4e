"""Comparison of the column names of tables, which are also the field names of templates."""

from geoload.utils.text import normalize_unicode


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case with underscores between its words, so that `Radar Name` is `radar_name`."""
    return "_".join(normalize_unicode(name).casefold().split())
