"""The table through which `geoload.open` recognizes stores and services.

A source that no opener accepts is opened as source files. To add a backend, add an entry to `OPENERS`.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from geoload.backends.opened_dataset import OpenContext, OpenedDataset
from geoload.catalog.paths import split_pattern
from geoload.filesystems.urls import is_s3_url, is_url, redact_url
from geoload.formats.suffixes import RASTER_SUFFIXES
from geoload.utils.paths import make_absolute


class Opener(NamedTuple):
    """How to recognize and open one kind of dataset.

    Attributes:
        matches: Return whether a path or URL names this kind of dataset. It runs for every item of a list of files, so
            it must be fast and must not use the network.
        open_dataset: Open a path or URL that `matches` accepted. It imports the backend's modules when it is called,
            so that they do not delay the first batch of other sources.
        may_match_files: Whether `matches` also accepts some names of source files. Such a name may be an item of a
            list, and `open_dataset` returns None for it.
    """

    matches: Callable[[str], bool]
    open_dataset: Callable[[str, OpenContext], OpenedDataset | None]
    may_match_files: bool = False


def find_opener(location: str) -> Opener | None:
    """Return the first opener that accepts a path or URL, or None if it names source files."""
    return next((opener for opener in OPENERS if opener.matches(location)), None)


def _is_local_store(location: str) -> bool:
    """Return whether `location` is the directory of a store. Raise `SourceError` if that store is unfinished."""
    if is_url(location):
        return False
    path = make_absolute(location)
    if os.path.lexists(path / "zarr.json"):
        return True
    if path.name and path.suffix.lower() not in RASTER_SUFFIXES and not _has_entries(path):
        from geoload.store.destination import get_staging_directory

        if os.path.lexists(get_staging_directory(path)):
            from geoload.backends.store_opener import create_unfinished_store_error

            raise create_unfinished_store_error(path)
    return False


def _has_entries(directory: Path) -> bool:
    with suppress(OSError, ValueError), os.scandir(directory) as entries:
        return any(entries)
    return False


def _open_local_store(location: str, context: OpenContext) -> OpenedDataset:
    from geoload.backends.store_opener import open_local_store

    return open_local_store(location, context)


def _may_be_remote_store(location: str) -> bool:
    """Return whether `location` is an S3 prefix without wildcards, or a URL of a `.zarr` that is not a service's."""
    if is_s3_url(location):
        _, pattern = split_pattern(location)
        return not pattern and not location.lower().endswith(RASTER_SUFFIXES)
    return is_url(location) and location.rstrip("/").endswith(".zarr") and not re.search("/datasets/[^/]+/?$", location)


def _open_remote_store(location: str, context: OpenContext) -> OpenedDataset | None:
    from geoload.backends.store_opener import open_remote_store

    return open_remote_store(location, context)


def _is_service(location: str) -> bool:
    """Return whether `location` is an HTTP URL without the suffix of a raster."""
    if not is_url(location):
        return False
    url = redact_url(location).lower()
    return url.startswith("http") and not url.endswith(RASTER_SUFFIXES)


def _open_service(location: str, context: OpenContext) -> OpenedDataset:
    from geoload.backends.service.opener import open_service

    return open_service(location, context)


# The first match applies. The service is last, since it accepts almost every HTTP URL.
OPENERS = (
    Opener(_is_local_store, _open_local_store),
    Opener(_may_be_remote_store, _open_remote_store, may_match_files=True),
    Opener(_is_service, _open_service),
)
