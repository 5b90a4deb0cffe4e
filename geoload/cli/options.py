"""The arguments and options that several commands share, and their parsing."""

from typing import Annotated

import typer

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Rasters, directories, globs or templates; or one config, STAC file, store or service URL.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def split_names(text: str | None) -> list[str] | None:
    """Return the names in a comma-separated option, or None if it is absent or empty."""
    if not text:
        return None
    return [name.strip() for name in text.split(",")]
