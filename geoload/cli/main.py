"""The commands and their options. Each command imports its implementation when it runs, so `--help` is fast."""

import atexit
import enum
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from geoload.cli.options import AsJson, Sources, split_names
from geoload.cli.output import print_text
from geoload.errors import GeoloadError

app = typer.Typer(
    help="Fast, checked loading of N-band GeoTIFFs into PyTorch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ValuesChoice = enum.StrEnum("ValuesChoice", ["packed", "float32", "float16"])
CompressionChoice = enum.StrEnum("CompressionChoice", ["none", "lz4", "zstd"])
PrecisionChoice = enum.StrEnum("PrecisionChoice", ["float32", "bfloat16", "float16"])
_GC_ALLOCATION_THRESHOLD = 100_000


@contextmanager
def _print_resume_hint_on_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        raise


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print("geoload", version("geoload"))
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command("tile")
def tile_source(
    source: Sources,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="STORE", help="Write a Zarr store to this directory or s3:// URL."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="The number of threads or processes. Default: one per core.")
    ] = None,
    values: Annotated[
        ValuesChoice, typer.Option(help="What a store holds: the source's raw values, or normalized ones.")
    ] = ValuesChoice.packed,
    compression: Annotated[CompressionChoice, typer.Option(help="The store's codec.")] = CompressionChoice.none,
    normalize: Annotated[
        str | None,
        typer.Option(help="For float values: zscore (default), minmax, percentile, none, raw or a JSON file."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Decode on the workers of this Dask scheduler.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a store even if that loses some of its scenes.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Decode a source once, into the cache or a self-contained store. Run it again to resume."""
    from geoload.cli.tile import run_tile

    with _print_resume_hint_on_interrupt():
        run_tile(source, output, workers, values.value, compression.value, normalize, as_json, scheduler, overwrite)  # type: ignore[arg-type]


@app.command("info")
def print_info(source: Sources, as_json: AsJson = False) -> None:
    """Show a source's scenes, bands and statistics."""
    from geoload.cli.info import run_info

    run_info(source, as_json)


@app.command("init")
def initialize_config(
    directory: Annotated[str, typer.Argument(metavar="DIRECTORY", help="The imagery, with any labels.")],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="CONFIG", help="Default: the directory's name + .yaml, here."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a config for a directory, and list what was guessed and what you must decide."""
    from geoload.cli.inspection import run_init

    run_init(directory, output, as_json)


@app.command("check")
def check_source(source: Sources, as_json: AsJson = False) -> None:
    """Read every pixel once, and list all errors. Exit with 1 if there is one."""
    from geoload.cli.inspection import run_check

    if not run_check(source, as_json):
        raise typer.Exit(1)


@app.command("splits")
def write_splits(
    source: Sources,
    output_directory: Annotated[
        str, typer.Option("--output", "-o", metavar="DIRECTORY", help="Receives SPLIT.csv for each split.")
    ],
    is_format_1: Annotated[
        bool, typer.Option("--format-1", help="Write the splits that checkpoints of format 1 used.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write each split's scenes as a list, so that a config can keep them when scenes are added."""
    from geoload.cli.splits import run_splits

    run_splits(source, output_directory, is_format_1, as_json)


@app.command("preview")
def preview_source(
    source: Sources,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PNG", help="Default: NAME-preview.png, here.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=100, help="The number of samples.")] = 12,
    size: Annotated[
        int | None, typer.Option(min=1, max=4096, help="A sample's side in pixels. Default: that of a dataset.")
    ] = None,
    bands: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="One or three band names. Default: true color.")
    ] = None,
) -> None:
    """Draw samples with their labels, and the bands' histograms."""
    from geoload.cli.inspection import run_preview

    run_preview(source, output, count, size, bands)


@app.command("predict")
def predict_scenes(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file from torch.export.save (.pt2).")],
    source: Sources,
    output_directory: Annotated[
        str, typer.Option("--output", "-o", metavar="DIRECTORY", help="Receives SCENE.tif for each scene.")
    ],
    normalize: Annotated[
        str, typer.Option(metavar="JSON", help="The training run's `dataset.normalization`; or none, or raw.")
    ],
    size: Annotated[int | None, typer.Option(help="A window's side. Default: the export's, else 256.")] = None,
    overlap: Annotated[
        int | None, typer.Option(help="Pixels at the edges of two windows that are discarded. Default: up to 32.")
    ] = None,
    blend: Annotated[
        int | None, typer.Option(help="Additional pixels over which two windows are blended. Default: up to 32.")
    ] = None,
    values: Annotated[bool, typer.Option("--values", help="Write the model's channels, not classes.")] = False,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The class names. Default: the training run's.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="For a model with one channel: 0 for logits.")] = None,
    bands: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The band names. Default: the training run's.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="The number of dates of a time series, as in training.")] = None,
    flips: Annotated[bool, typer.Option("--flips", help="Average over the four flips.")] = False,
    precision: Annotated[
        PrecisionChoice, typer.Option(help="The dtype of the model's arithmetic.")
    ] = PrecisionChoice.float32,
    resample: Annotated[bool, typer.Option("--resample", help="Resample scenes to the training pixel size.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Also rewrite maps that seem up to date.")] = False,
    batch_size: Annotated[int, typer.Option(help="The number of windows in a batch.")] = 8,
    device: Annotated[str | None, typer.Option(help="Default: cuda if it is available.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run an exported model over whole scenes, and write a Cloud Optimized GeoTIFF for each."""
    from geoload.cli.predict import run_predict

    predict_options = {
        "normalize": normalize,
        "size": size,
        "overlap": overlap,
        "blend": blend,
        "output": "values" if values else "classes",
        "classes": split_names(classes),
        "threshold": threshold,
        "bands": split_names(bands),
        "steps": steps,
        "flips": flips,
        "resample": resample,
        "overwrite": overwrite,
    }
    with _print_resume_hint_on_interrupt():
        run_predict(
            model,
            source,
            output_directory,
            precision=precision.value,
            batch_size=batch_size,
            device=device,
            predict_options=predict_options,
            as_json=as_json,
        )


@app.command("verify")
def verify_checksums(source: Sources, as_json: AsJson = False) -> None:
    """Verify every checksum of a store, or of a source's cached tiles. Exit with 1 if corruption remains."""
    from geoload.cli.maintenance import run_verify

    if not run_verify(source, as_json):
        raise typer.Exit(1)


@app.command("gc")
def shrink_cache(
    limit: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Such as 20GB, or 0. Default: GEOLOAD_CACHE_LIMIT, else half the space."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what would be freed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Shrink the cache to its limit, oldest entries first. Entries that running jobs use are kept."""
    from geoload.cli.maintenance import run_gc

    run_gc(limit, dry_run, as_json)


@app.command("serve")
def serve_sources(
    sources: Annotated[list[str], typer.Argument(metavar="[NAME=]SOURCE...", help="Each becomes one dataset.")],
    host: Annotated[str, typer.Option(help="Any address but loopback requires GEOLOAD_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    workers: Annotated[
        int, typer.Option(min=1, max=256, help="The number of processes, which share the port and the cache.")
    ] = 1,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only errors, not every request.")] = False,
) -> None:
    """Serve tiles, batches, Zarr arrays and a viewer over HTTP."""
    from geoload.cli.serve import run_serve

    run_serve(sources, host, port, workers, quiet)


def _print_warning(message: Warning | str, *_arguments: object, **_options: object) -> None:
    """Print a warning without its source location, which means nothing to the user of a command."""
    print_text(f"Warning: {message}", sys.stderr)


def main() -> None:
    """Run the command line. A `GeoloadError` prints one message, without a traceback, and exits with 1."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = _print_warning
    # Start-up takes a fifth of a short run. geoload does no linear algebra, so OpenBLAS's threads would only spin,
    # and the garbage collector need not scan the libraries' objects repeatedly.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        app()
    except GeoloadError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
