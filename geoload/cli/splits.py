"""`geoload splits`."""

import json

from geoload.cli.output import print_text
from geoload.errors import ArgumentError
from geoload.model.splits import Splits
from geoload.splits.list_files import write_split_lists
from geoload.splits.partition import compute_splits
from geoload.tileset.opening import open
from geoload.tileset.split_details import FileSplitDetails
from geoload.tileset.tileset import TileSet
from geoload.utils.paths import make_absolute
from geoload.utils.progress import show_progress


def run_splits(source: list[str], output_directory: str, is_format_1: bool, as_json: bool) -> None:
    """Write each split's scenes as a CSV file, and print the config line that refers to those files."""
    with show_progress() as progress:
        tileset = open(source, progress=progress)
    splits = _get_format_1_splits(tileset) if is_format_1 else tileset.splits
    paths = write_split_lists(tileset.scenes, splits, make_absolute(output_directory))
    setting = json.dumps({name: str(path) for name, path in paths.items()})
    if as_json:
        print(setting)
    else:
        print_text(f"Wrote the lists. To keep these splits, put this in the config:\nsplit: {setting}")


def _get_format_1_splits(tileset: TileSet) -> Splits:
    """Return the splits as format 1 computed them. Raise `ArgumentError` if that needs the source files."""
    details = tileset.split_details
    if not details.moved_splits:
        return tileset.splits
    if not isinstance(details, FileSplitDetails):
        raise ArgumentError(
            f"{tileset.name}: does not record its splits of format 1. Pass its source files, or a store of format 1."
        )
    return compute_splits(tileset.scenes, details.format_1_rules)
