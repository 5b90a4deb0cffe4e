"""Atomic writes: a file or directory is written under a temporary name, and renamed once it is complete.

Every temporary name contains `TEMPORARY_SUFFIX`, by which cleanup code recognizes what a killed process left behind.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_SUFFIX = ".partial"


def generate_temporary_name(extension: str = "") -> str:
    """Return a unique name of the form `<32 hexadecimal digits>.partial<extension>`."""
    return f"{os.urandom(16).hex()}{TEMPORARY_SUFFIX}{extension}"


def get_temporary_path(path: Path, *, unique: bool = False) -> Path:
    """Return the sibling of `path` under which it is written. Pass `unique=True` if writers may run concurrently."""
    if unique:
        return path.with_name(f"{path.name}.{generate_temporary_name()}")
    return path.with_name(f"{path.name}{TEMPORARY_SUFFIX}")


def sync_file(path: Path) -> None:
    """Flush the content of a file to the disk, so that a later rename cannot outlive it in a power failure."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _remove_file(path: Path) -> None:
    path.unlink(missing_ok=True)


@contextmanager
def remove_on_exit(temporary_path: Path, remove: Callable[[Path], object] = _remove_file) -> Iterator[Path]:
    """Yield `temporary_path`, and call `remove` on it afterward. Use this where the rename is conditional."""
    try:
        yield temporary_path
    finally:
        remove(temporary_path)


@contextmanager
def write_atomically(path: Path, temporary_path: Path | None = None, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces the file `path` if the block succeeds and is removed if not.

    `temporary_path` defaults to a unique sibling of `path`. With `durable`, the content is synced before the rename.
    """
    temporary_path = temporary_path or get_temporary_path(path, unique=True)
    with remove_on_exit(temporary_path):
        yield temporary_path
        if durable:
            sync_file(temporary_path)
        temporary_path.replace(path)


@contextmanager
def create_atomically(path: Path, temporary_path: Path) -> Iterator[Path]:
    """Yield `temporary_path`, at which to prepare a file or an empty directory that then becomes `path`.

    An existing file or non-empty directory at `path` is kept. A failure to publish is not raised, because another
    process may have been first, or the filesystem may lack hard links. The caller then opens or creates `path` itself.
    """
    yield temporary_path
    if temporary_path.is_dir():
        try:
            temporary_path.rename(path)
        except OSError:
            temporary_path.rmdir()
    else:
        with suppress(OSError):
            os.link(temporary_path, path)
        temporary_path.unlink()
