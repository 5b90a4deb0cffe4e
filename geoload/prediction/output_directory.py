"""The layout of a prediction's output directory.

Unfinished maps are in its staging directory. A map gets its final name, `<scene id>.tif`, only when it is complete.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from geoload.errors import ArgumentError, StorageError
from geoload.utils.disk import translate_write_errors
from geoload.utils.staging import StagingDirectory

WRITE_ERROR_HINT = "Free some space or choose another directory. The same call then resumes."


def get_staging_directory(output_directory: Path) -> StagingDirectory:
    return StagingDirectory(output_directory / ".geoload-partial", marker_name="lock")


def get_map_path(output_directory: Path, scene_id: str) -> Path:
    """Return the path of a scene's map. Raise `ArgumentError` if the id would lead outside `output_directory`."""
    if any(part in ("", ".", "..") or "\0" in part for part in scene_id.split("/")):
        raise ArgumentError(
            f"Scene {scene_id!r}: its id is not a valid path below {output_directory}. Rename the scene."
        )
    return output_directory / f"{scene_id}.tif"


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Create and lock the staging directory, and remove it afterward unless it holds unfinished work.

    Raise `StorageError` if another run holds the lock.
    """
    staging_directory = get_staging_directory(output_directory)
    busy_error = StorageError(
        f"{output_directory}: another prediction is writing there. Wait for it, or choose another directory.",
        path=output_directory,
    )
    with ExitStack() as stack:
        with translate_write_errors(output_directory, WRITE_ERROR_HINT):
            stack.enter_context(staging_directory.hold_lock(busy_error))
        try:
            yield
        finally:
            if staging_directory.is_empty():
                with suppress(OSError):
                    staging_directory.remove_marker_and_directory()
