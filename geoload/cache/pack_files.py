"""The files of a pack: a directory with a single shard of each of a layer's three Zarr arrays."""

import os
from contextlib import suppress
from pathlib import Path

from geoload.utils.atomic_writes import TEMPORARY_SUFFIX

_SHARD_NAME_BY_ARRAY = {"tiles": "c.0.0.0.0", "tiles_valid": "c.0.0.0.0", "tiles_summary": "c.0.0.0"}
PACK_FILE_KEYS = [
    f"{array_name}/{filename}"
    for array_name, shard_name in _SHARD_NAME_BY_ARRAY.items()
    for filename in (shard_name, "zarr.json")
]
_TEMPORARY_KEYS = [
    f"{array_name}/{shard_name}{TEMPORARY_SUFFIX}" for array_name, shard_name in _SHARD_NAME_BY_ARRAY.items()
]


def list_pack_files(pack_directory: Path) -> list[Path]:
    """Return the files that geoload wrote in a pack, except those behind a symlink, which could lead into a store."""
    paths = (pack_directory / key for key in (*PACK_FILE_KEYS, *_TEMPORARY_KEYS))
    return [path for path in paths if os.path.lexists(path) and not path.parent.is_symlink()]


def delete_pack(pack_directory: Path) -> None:
    """Delete a pack's files, and its directories unless they hold anything else."""
    for path in list_pack_files(pack_directory):
        path.unlink()
    for directory in (*(pack_directory / name for name in _SHARD_NAME_BY_ARRAY), pack_directory):
        with suppress(OSError):
            directory.rmdir()
