"""`geoload tile`: decodes a source into the cache or into a store."""

import json
import time
from contextlib import ExitStack, closing

from geoload.backends.files.file_source import validate_before_tiling
from geoload.cache.directory import Cache
from geoload.cli.output import print_text
from geoload.errors import ArgumentError
from geoload.executors.dask_cluster import DaskExecutor
from geoload.executors.executor import Executor
from geoload.executors.processes import ForkExecutor
from geoload.filesystems.urls import is_url
from geoload.model.types import Compression, ValueFormat
from geoload.tileset.export.store_writer import create_destination, write_store
from geoload.tileset.opening import open
from geoload.tileset.tileset import TileSet
from geoload.utils.formatting import format_count
from geoload.utils.paths import make_absolute
from geoload.utils.progress import ProgressCallback, show_progress
from geoload.utils.resources import count_usable_cores


def run_tile(
    source: list[str],
    output: str | None,
    workers: int | None,
    values: ValueFormat,
    compression: Compression,
    normalize: str | None,
    as_json: bool,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> None:
    """Decode the tiles that the store `output`, or else the cache, does not hold yet, and print their count."""
    _check_options(output, values, compression, normalize)
    start_time = time.monotonic()
    if output is not None and is_url(output):
        create_destination(output)  # Reports a missing bucket before all headers are read.
    with show_progress() as progress, ExitStack() as stack:
        executor: Executor | None = None
        if scheduler:
            executor = stack.enter_context(closing(DaskExecutor(scheduler)))
        tileset = open(source, progress=progress)
        thread_count = workers
        if executor is None and workers != 1 and _has_many_small_files(tileset):
            executor = ForkExecutor(workers or count_usable_cores())
            thread_count = 1
        if output is None:
            destination = str(Cache.from_environment().root)
            written_count = _fill_cache(tileset, source[0], thread_count, progress, executor)
        else:
            destination = output if is_url(output) else str(make_absolute(output))
            written_count = write_store(
                tileset,
                destination,
                values=values,
                compression=compression,
                normalize=normalize or "zscore",
                threads=thread_count,
                progress=progress,
                cluster=executor,
                overwrite=overwrite,
            )
    _print_report(tileset, destination, written_count, time.monotonic() - start_time, as_json)


def _check_options(output: str | None, values: ValueFormat, compression: Compression, normalize: str | None) -> None:
    if output is None and (values != "packed" or compression != "none"):
        raise ArgumentError(
            "The cache is always packed and uncompressed. Add `-o STORE` to choose --values or --compression."
        )
    if normalize and values == "packed":
        raise ArgumentError(
            "Packed tiles take any normalization when they are read. Drop --normalize, or add `--values float32`."
        )


def _has_many_small_files(tileset: TileSet) -> bool:
    """Return whether opening files, which holds the GIL, dominates, so that processes are faster than threads."""
    files = tileset.get_backend().files
    return files is not None and files.has_many_small_files


def _fill_cache(
    tileset: TileSet,
    address: str,
    thread_count: int | None,
    progress: ProgressCallback,
    executor: Executor | None,
) -> int:
    """Cache all tiles and statistics of every layer, and return the number of tiles that were decoded."""
    backends = list(tileset.backends.values())
    validate_before_tiling(backends)
    written_count = 0
    for backend in backends:
        if backend.files is None:
            raise ArgumentError(
                f"{address}: is tiled already. Use it as it is, or copy it with `-o STORE`.", path=address
            )
        written_count += backend.files.fill_cache(thread_count, progress, executor)
        backend.get_stats(progress)
    return written_count


def _print_report(tileset: TileSet, destination: str, written_count: int, seconds: float, as_json: bool) -> None:
    tile_count = sum(len(backend.tiling) for backend in tileset.backends.values())
    if as_json:
        report = {
            "path": destination,
            "scenes": len(tileset.scenes),
            "tiles": tile_count,
            "written": written_count,
            "seconds": seconds,
        }
        print(json.dumps(report))
    elif written_count:
        message = (
            f"Wrote {format_count(written_count, 'tile')} to {destination} in {seconds:.1f} s "
            f"({written_count / seconds:,.0f} a second)"
        )
        if written_count < tile_count:
            message += f"; the other {tile_count - written_count:,} were there already"
        print_text(f"{message}.")
    else:
        print_text(f"Nothing to decode: {destination} is up to date, with {format_count(tile_count, 'tile')}.")
