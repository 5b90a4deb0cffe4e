"""`geoload init`: generates a commented config for a directory."""

import os
from pathlib import Path

from geoload.cache.directory import Cache
from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.entries import FileEntry
from geoload.catalog.discovery.files import walk_files
from geoload.catalog.metadata.headers import HeaderCache
from geoload.catalog.paths import read_document
from geoload.errors import SourceError
from geoload.filesystems.urls import is_url
from geoload.formats.suffixes import RASTER_FORMAT_NAMES, RASTER_SUFFIXES
from geoload.inspection.init.config_template import ConfigEntry, ConfigTemplate
from geoload.inspection.init.layers import add_layers
from geoload.inspection.init.listing import DirectoryListing
from geoload.inspection.init.stac_keys import guess_stac_entries
from geoload.inspection.init.trial import add_trial_results
from geoload.utils.progress import ProgressCallback
from geoload.utils.text import get_natural_sort_key

_STAC_ROOT_FILENAMES = ("catalog.json", "collection.json")


def generate_config(directory: str, config_path: Path, progress: ProgressCallback) -> ConfigTemplate:
    """Return a config for the imagery in a directory or under a URL, to be saved at `config_path`."""
    directory = directory.rstrip("/") or "/"
    if not is_url(directory) and not os.path.isdir(directory):
        raise SourceError(
            f"{directory}: is not a directory. Pass the directory that holds the imagery.", path=directory
        )
    paths = [address.removeprefix(f"{directory}/") for address in walk_files(directory, [], recursive=True)]
    paths.sort(key=get_natural_sort_key)

    template = ConfigTemplate([ConfigEntry("name", directory.rpartition("/")[2] or "dataset")])
    root = directory
    if not is_url(directory) and Path(directory).is_relative_to(config_path.parent):
        root = str(Path(directory).relative_to(config_path.parent))
    if root != ".":
        template.top_level_entries.append(ConfigEntry("root", root))

    stac_path = _find_stac_root(directory, paths)
    if stac_path:
        stac_entry = ConfigEntry("stac", stac_path, "the directory is a STAC catalog")
        template.layers["image"] = [stac_entry, *guess_stac_entries(f"{directory}/{stac_path}")]
    else:
        add_layers(template, _read_listing(directory, paths, progress))
    add_trial_results(template, config_path, progress)
    return template


def _find_stac_root(directory: str, paths: list[str]) -> str | None:
    """Return the topmost catalog or collection, or else the only top-level JSON file, if it is a STAC document."""
    candidates = []
    catalog_paths = [path for path in paths if path.rpartition("/")[2] in _STAC_ROOT_FILENAMES]
    if catalog_paths:
        candidates.append(min(catalog_paths, key=lambda path: path.count("/")))
    top_level_json_paths = [path for path in paths if "/" not in path and path.endswith("json")]
    if len(top_level_json_paths) == 1:
        candidates += top_level_json_paths
    for path in candidates:
        if b'"stac_version"' in read_document(f"{directory}/{path}"):
            return path
    return None


def _read_listing(directory: str, paths: list[str], progress: ProgressCallback) -> DirectoryListing:
    """Read the headers of the rasters among `paths`, skipping unreadable ones. Raise `SourceError` if none remains."""
    diagnostics = Diagnostics(continue_on_error=True)
    entries = [FileEntry(address=f"{directory}/{path}") for path in paths if path.lower().endswith(RASTER_SUFFIXES)]
    rasters = HeaderCache(Cache.from_environment(), diagnostics, progress).read_raster_headers(entries, directory)
    if not rasters:
        default_message = f"{directory}: holds no {RASTER_FORMAT_NAMES} file. Check the path."
        raise SourceError(next(iter(diagnostics.errors), default_message), path=directory)
    listing = DirectoryListing(directory, paths, raster_files={}, headers={})
    for address, (file, header) in rasters.items():
        path = address.removeprefix(f"{directory}/")
        listing.raster_files[path] = file
        listing.headers[path] = header
    return listing
