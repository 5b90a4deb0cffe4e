"""`geoload.open`: recognizing the kind of a source, and building its `TileSet`."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from geoload.backends.opened_dataset import OpenContext, OpenedDataset
from geoload.backends.openers import find_opener
from geoload.cache.directory import Cache
from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.paths import drop_apple_double_files
from geoload.errors import ArgumentError
from geoload.filesystems.remote_options import DEFAULT_RETRY_SECONDS, RemoteOptions
from geoload.filesystems.retry import RetryPolicy, use_retry_policy
from geoload.filesystems.urls import redact_url
from geoload.model.types import Compression
from geoload.splits.rules import SplitRules
from geoload.tileset.open_files import ModelInputs, is_document, open_files
from geoload.tileset.split_details import load_splits
from geoload.tileset.tileset import TileSet
from geoload.tileset.versions import RecordedVersions
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.types import PathLike

Source = PathLike | Iterable[PathLike] | TileSet

_DEFAULT_OPTIONS = RemoteOptions()
_MAX_REPR_LENGTH = 100


def open(
    source: Source,
    *,
    cache: PathLike | None = None,
    token: str | None = None,
    compression: Compression = "none",
    local_copy: int | str | None = None,
    retry_seconds: float = DEFAULT_RETRY_SECONDS,
    progress: ProgressCallback = no_progress,
) -> TileSet:
    """Open a dataset of rasters, a store or a service.

    The header of every source file is checked now. Pixels are decoded into the cache when they are first read.

    Args:
        source: A raster, a directory, a glob or a path template, or a list of those; a YAML config; a STAC file; a
            store that `geoload tile -o` wrote; or a service URL, `http://HOST:PORT/datasets/NAME`. All but a config
            may be remote. A `TileSet` is returned unchanged.
        cache: The cache directory. The default is `GEOLOAD_CACHE`, or else the user's cache directory.
        token: The access token of a service. The default is `GEOLOAD_TOKEN`.
        compression: How a service compresses its responses: "none", "lz4" or "zstd".
        local_copy: How much of a service or a remote store to keep in the cache, in bytes or as text such as "20GB".
            The default is nothing for a service, and 52 GB for a store.
        retry_seconds: How long a failing request to a service, a remote store or a remote file is retried.
        progress: A function that is called with a stage's name, its completed count and its total count.

    Returns:
        The dataset's scenes, layers and splits.

    Raises:
        ArgumentError: An argument is invalid, or a service rejects the request.
        ConfigError: The config is invalid, or omits a setting that the files leave ambiguous.
        SourceError: A file, a store or a service cannot be read.
        LayoutError: Band counts, dtypes or axes differ from those expected.
        StorageError: The cache cannot be written.
    """
    options = RemoteOptions.from_arguments(token, compression, local_copy, retry_seconds)
    with use_retry_policy(RetryPolicy(options.retry_seconds)):
        return open_with_diagnostics(Diagnostics(), source, progress, cache, options)


def open_with_diagnostics(
    diagnostics: Diagnostics,
    source: Source,
    progress: ProgressCallback,
    cache: PathLike | None = None,
    options: RemoteOptions = _DEFAULT_OPTIONS,
    model_inputs: ModelInputs | None = None,
) -> TileSet:
    """Open `source` as `open` does, and report its errors and warnings to `diagnostics`."""
    if isinstance(source, TileSet):
        return source
    locations = _list_locations(source)
    context = OpenContext(
        cache=Cache.from_environment(cache), options=options, progress=progress, diagnostics=diagnostics
    )
    if len(locations) > 1:
        for location in locations:
            _check_list_item(location)
        return open_files(locations, context, model_inputs)
    opener = None if is_document(locations[0]) else find_opener(locations[0])
    if opener is not None:
        dataset = opener.open_dataset(locations[0], context)
        if dataset is not None:
            return _create_tileset(dataset, context.cache)
    return open_files(locations, context, model_inputs)


def _check_list_item(location: str) -> None:
    """Raise `ArgumentError` if `location` is a complete dataset, which cannot be combined with others."""
    if not is_document(location):
        opener = find_opener(location)
        if opener is None or opener.may_match_files:
            return
    path = redact_url(location)
    raise ArgumentError(f"{path}: a list holds only files, directories and globs. Open this source alone.", path=path)


def _list_locations(source: object) -> list[str]:
    """Return the paths and URLs in `source`. Raise `ArgumentError` if it is not one, or a nonempty list of them."""
    items: list[Any] = [source]
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | dict):
        items = list(source)
    if not items or not all(isinstance(item, str | os.PathLike) and str(item) for item in items):
        source_text, _, _ = repr(items or source).partition("?")  # The query of a URL may hold a secret.
        raise ArgumentError(
            f"The source is {source_text[:_MAX_REPR_LENGTH]}. Name a GeoTIFF, a directory, a glob, a list of those, a "
            "config, a store or a service URL."
        )
    return drop_apple_double_files([os.fspath(item) for item in items])


def _create_tileset(dataset: OpenedDataset, cache: Cache) -> TileSet:
    split_loader = dataset.split_loader
    if split_loader is None:
        details = dataset.split_details
        default_rules = SplitRules(format=details.format, key_prefixes=details.key_prefixes)
        split_loader = partial(load_splits, dataset.scenes, default_rules, cache, dataset.version)
    return TileSet(
        name=dataset.name,
        version=dataset.version,
        versions=RecordedVersions(dataset.version, dataset.format_1_versions),
        scenes=dataset.scenes,
        notes=dataset.notes,
        backends=dataset.backends,
        declares_splits=dataset.declares_splits,
        split_loader=split_loader,
        split_details=dataset.split_details,
    )
