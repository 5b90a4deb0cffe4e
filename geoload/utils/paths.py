"""Normalization of local paths."""

import os
from pathlib import Path

from geoload.utils.types import PathLike


def make_absolute(path: PathLike) -> Path:
    """Return an absolute path with `~` expanded. Links stay unresolved, so a link keeps its name and its sidecars."""
    return Path(os.path.abspath(os.path.expanduser(path)))
