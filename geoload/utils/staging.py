"""Staging directories, which hold a long job's unfinished output so that a later run can resume it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from geoload.utils.file_locks import lock_file


@dataclass(frozen=True)
class StagingDirectory:
    """A directory with one writer at a time. Its marker file is also its lock, and shows that geoload created it."""

    path: Path
    marker_name: str

    def has_marker(self) -> bool:
        return (self.path / self.marker_name).exists()

    def is_foreign(self) -> bool:
        """Return whether the directory holds files without the marker, which means that they are not geoload's."""
        return self.path.exists() and not self.has_marker() and any(self.path.iterdir())

    def is_empty(self) -> bool:
        """Return whether the directory holds only the marker."""
        return [entry.name for entry in self.path.iterdir()] == [self.marker_name]

    @contextmanager
    def hold_lock(self, busy_error: Exception) -> Iterator[None]:
        """Create the directory and hold its exclusive lock. Raise `busy_error` if another writer holds the lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_file(self.path / self.marker_name, blocking=False))
            except BlockingIOError:
                raise busy_error from None
            yield

    def remove_marker_and_directory(self) -> None:
        """Remove the marker, and the directory unless it holds other files.

        Remove the staged files first, so that a killed process leaves a directory that is still marked as geoload's.
        """
        (self.path / self.marker_name).unlink()
        with suppress(OSError):
            self.path.rmdir()
