"""Deciding which of the maps that exist in the output directory are kept, replaced or reported as conflicts."""

import filecmp
import os
from dataclasses import dataclass
from pathlib import Path

from geoload.errors import StorageError
from geoload.formats.cog_writer import read_job_hash
from geoload.prediction.output_directory import get_staging_directory
from geoload.utils.formatting import format_list


@dataclass(frozen=True)
class ExistingMapPolicy:
    """Decides which existing maps are kept or replaced. Without `overwrite`, none is replaced and no stale one is kept.

    An equal job hash proves that a map is current only if the model is fully traced. Otherwise the map is computed
    again and compared. Each finished map has a marker file until its run ends, so that resuming does not repeat it.
    """

    output_directory: Path
    overwrite: bool
    is_fully_traced: bool

    @property
    def can_resume(self) -> bool:
        """Whether an interrupted run's work is reused. `overwrite` may signal a change that the job hash misses."""
        return self.is_fully_traced or not self.overwrite

    def select_pending_jobs(self, map_paths: list[Path], job_hashes: list[str]) -> dict[int, str]:
        """Return the hashes of the jobs to run, by scene index. Raise `StorageError` if one would need `overwrite`."""
        pending_jobs = {}
        conflicting_paths = []
        for scene_index, (path, job_hash) in enumerate(zip(map_paths, job_hashes, strict=True)):
            existing_hash = _read_existing_hash(path)
            if existing_hash not in (None, job_hash):
                conflicting_paths.append(path)
            if existing_hash != job_hash or not self._is_current(job_hash):
                pending_jobs[scene_index] = job_hash
        if conflicting_paths and not self.overwrite:
            raise _create_conflict_error(conflicting_paths)
        return pending_jobs

    def check_replacement(self, path: Path, new_path: Path) -> None:
        """Raise `StorageError` unless the map at `new_path` may be renamed to `path`."""
        exists = _read_existing_hash(path) is not None
        if exists and not self.overwrite and not filecmp.cmp(path, new_path, shallow=False):
            raise _create_conflict_error([path])

    def mark_finished(self, job_hash: str) -> None:
        self._get_marker_path(job_hash).touch()

    def remove_markers(self, job_hashes: list[str]) -> None:
        for job_hash in job_hashes:
            self._get_marker_path(job_hash).unlink(missing_ok=True)

    def _get_marker_path(self, job_hash: str) -> Path:
        return get_staging_directory(self.output_directory).path / f"{job_hash}.finished"

    def _is_current(self, job_hash: str) -> bool:
        """Return whether an existing map that has this hash may be kept without computing it again."""
        if self.is_fully_traced and not self.overwrite:
            return True
        return self.can_resume and self._get_marker_path(job_hash).exists()


def _read_existing_hash(path: Path) -> str | None:
    """Return the job hash of the map at `path`, or None if there is no file. Raise `StorageError` for another file."""
    if not os.path.lexists(path):
        return None
    job_hash = read_job_hash(path)
    if job_hash is None:
        raise StorageError(f"{path}: exists, and is not a prediction. Move it, or choose another directory.", path=path)
    return job_hash


def _create_conflict_error(paths: list[Path]) -> StorageError:
    first_path, *other_paths = paths
    other_conflicts = f" So are {format_list((path.name for path in other_paths), 3)}." if other_paths else ""
    return StorageError(
        f"{first_path}: is a finished map of another model, other arguments, other imagery or an earlier release of "
        f"geoload.{other_conflicts} Pass `overwrite=True` (`--overwrite`) to replace all maps, delete those to compute "
        "again, or choose another directory.",
        path=first_path,
    )
