"""Free disk space, and the errors of writing to a disk."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geoload.errors import StorageError
from geoload.utils.formatting import format_size


@contextmanager
def translate_write_errors(path: object, hint: str) -> Iterator[None]:
    """Raise an `OSError` of the block, such as a full disk, as a `StorageError` that names `path` and gives `hint`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"{path}: cannot be written ({error.strerror or error}). {hint}", path=path) from error


def get_free_bytes(directory: Path) -> int:
    return shutil.disk_usage(directory).free


def check_free_space(directory: Path, required_bytes: int, hint: str, reclaimable_bytes: int = 0) -> None:
    """Raise `StorageError` if `required_bytes` exceeds the free space plus the bytes that the caller could free."""
    available_bytes = get_free_bytes(directory) + reclaimable_bytes
    if required_bytes > available_bytes:
        raise StorageError(
            f"{directory}: the tiles need {format_size(required_bytes)}, but {format_size(available_bytes)} are free. "
            f"{hint}",
            path=directory,
        )
