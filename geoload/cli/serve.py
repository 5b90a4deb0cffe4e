"""`geoload serve`."""

import os
import re

from geoload_service.server import create_listener, serve_datasets

from geoload.errors import ArgumentError
from geoload.filesystems.remote_options import resolve_access_token
from geoload.tileset.opening import open
from geoload.tileset.tileset import TileSet
from geoload.utils.progress import ProgressCallback, show_progress

_DATASET_NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"


def run_serve(sources: list[str], host: str, port: int, workers: int, quiet: bool) -> None:
    """Serve each of `sources` until the process is stopped. The port is bound first, so that a conflict fails early."""
    token = resolve_access_token()
    with create_listener(host, port, token) as listener:
        datasets: dict[str, TileSet] = {}
        with show_progress() as progress:
            for argument in sources:
                name, tileset = _open_named_source(argument, progress)
                if name in datasets:
                    raise ArgumentError(
                        f"{argument}: another source is also called {name!r}. Name each with NAME=SOURCE."
                    )
                tileset.describe_dataset(progress)  # Computes the statistics, so that no client waits for them.
                datasets[name] = tileset
        serve_datasets(datasets, listener, token, workers, quiet)


def _open_named_source(argument: str, progress: ProgressCallback) -> tuple[str, TileSet]:
    """Open `NAME=SOURCE` or `SOURCE`, and return its name in URLs with it. An existing path is never split at `=`."""
    match = re.fullmatch(f"(?P<name>{_DATASET_NAME_PATTERN})=(?P<source>.+)", argument)
    if match and not os.path.lexists(argument):
        return match["name"], open(match["source"], progress=progress)
    tileset = open(argument, progress=progress)
    name = "-".join(re.findall(_DATASET_NAME_PATTERN, tileset.name))
    return name or "dataset", tileset
