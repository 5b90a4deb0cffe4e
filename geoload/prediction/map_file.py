"""Writing one scene's map so that an interrupted run can resume it."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from geoload.errors import StorageError
from geoload.formats.cog_writer import MapBands, write_cog
from geoload.model.boxes import Box
from geoload.model.grid import Grid
from geoload.prediction.existing_maps import ExistingMapPolicy
from geoload.prediction.output_directory import WRITE_ERROR_HINT, get_map_path, get_staging_directory
from geoload.utils.atomic_writes import sync_file, write_atomically
from geoload.utils.disk import check_free_space, translate_write_errors
from geoload.utils.hashing import hash_json
from geoload.utils.types import Array


class MapFile:
    """A map that is written to a raw (y, x, band) file in the staging directory, and then published as a COG.

    A checkpoint file records how many rows of windows are on the disk. Both files are named by the job hash, so only a
    run with the same model, arguments and imagery resumes them.

    Attributes:
        resumed_row_count: The number of rows of windows that an earlier run completed.
    """

    def __init__(
        self,
        policy: ExistingMapPolicy,
        scene_id: str,
        grid: Grid,
        bands: MapBands,
        job_hash: str,
        checkpoint_interval_seconds: float,
    ) -> None:
        self._policy = policy
        self._grid = grid
        self._bands = bands
        self._job_hash = job_hash
        self._checkpoint_interval_seconds = checkpoint_interval_seconds
        self._output_directory = policy.output_directory
        self._map_path = get_map_path(policy.output_directory, scene_id)
        self._work_directory = get_staging_directory(policy.output_directory).path / hash_json(scene_id)
        self._raw_path = self._work_directory / f"{job_hash}.raw"
        self._checkpoint_path = self._work_directory / f"{job_hash}.rows"
        self._raw_bytes = grid.box.area * bands.pixel_bytes
        self._descriptor: int | None = None
        self._checkpoint_time = time.monotonic()
        self.resumed_row_count = self._read_checkpoint() if policy.can_resume else 0
        self._finished_row_count = self.resumed_row_count

    def write_box(self, box: Box, values: Array) -> None:
        """Write the (band, y, x) values of `box`."""
        pixel_bytes = self._bands.pixel_bytes
        with translate_write_errors(self._output_directory, WRITE_ERROR_HINT):
            descriptor = self._open_raw_file()
            rows = np.ascontiguousarray(np.moveaxis(values, 0, -1), self._bands.dtype)
            for y, row in enumerate(rows, start=box.top):
                offset = (y * self._grid.width + box.left) * pixel_bytes
                if os.pwrite(descriptor, row.data, offset) != row.nbytes:
                    raise OSError("no space is left")

    def finish_row(self, row: int) -> None:
        """Record that all windows up to and including `row` are written, and periodically save a checkpoint."""
        self._finished_row_count = row + 1
        is_due = time.monotonic() - self._checkpoint_time > self._checkpoint_interval_seconds
        if self._descriptor is not None and is_due:
            with translate_write_errors(self._output_directory, WRITE_ERROR_HINT):
                self._save_checkpoint(self._descriptor)

    def close(self) -> None:
        """Save a checkpoint if possible, and close the raw file."""
        if self._descriptor is not None:
            with suppress(OSError):
                self._save_checkpoint(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None

    def publish_map(self) -> None:
        """Compress the complete raw file, give the result its final name, and remove the working files."""
        self.close()
        with translate_write_errors(self._output_directory, WRITE_ERROR_HINT):
            with write_atomically(self._map_path, self._work_directory / "map.partial") as temporary_path:
                write_cog(self._raw_path, temporary_path, self._grid, self._bands, self._job_hash)
                sync_file(temporary_path)
                self._map_path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    self._policy.check_replacement(self._map_path, temporary_path)
                except StorageError:
                    shutil.rmtree(self._work_directory)
                    raise
                self._map_path.unlink(missing_ok=True)  # An older map must never be paired with the new class names.
                _replace_sidecar(temporary_path, self._map_path)
            self._policy.mark_finished(self._job_hash)
            shutil.rmtree(self._work_directory)

    def _open_raw_file(self) -> int:
        """Return the descriptor of the raw file, creating the file unless an earlier run is resumed."""
        if self._descriptor is None:
            if not self.resumed_row_count:
                shutil.rmtree(self._work_directory, ignore_errors=True)
                self._work_directory.mkdir()
                check_free_space(self._work_directory, self._raw_bytes, WRITE_ERROR_HINT)
            self._descriptor = os.open(self._raw_path, os.O_WRONLY | os.O_CREAT, 0o666)
            os.ftruncate(self._descriptor, self._raw_bytes)
        return self._descriptor

    def _read_checkpoint(self) -> int:
        """Return the row count that an earlier run saved, or 0 if its files are missing or invalid."""
        with suppress(OSError, ValueError):
            if self._raw_path.stat().st_size == self._raw_bytes:
                return int(self._checkpoint_path.read_text())
        return 0

    def _save_checkpoint(self, descriptor: int) -> None:
        os.fsync(descriptor)
        # This write need not be atomic: a truncated number is smaller, so its rows are only computed again.
        self._checkpoint_path.write_text(str(self._finished_row_count))
        self._checkpoint_time = time.monotonic()


def _replace_sidecar(temporary_path: Path, map_path: Path) -> None:
    """Remove the `.aux.xml` of `map_path`, and move that of `temporary_path` there if it has one."""
    new_sidecar = temporary_path.with_name(f"{temporary_path.name}.aux.xml")
    sidecar = map_path.with_name(f"{map_path.name}.aux.xml")
    sidecar.unlink(missing_ok=True)
    if new_sidecar.exists():
        new_sidecar.replace(sidecar)
