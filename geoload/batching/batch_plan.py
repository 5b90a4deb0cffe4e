"""The plan of a batch, which runs the reader of each sample key."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

from geoload.batching.field_reader import BatchArrays, BatchRequest, FieldReader
from geoload.batching.pixel_plan import NormalizedPixelPlan
from geoload.batching.readers.images import ImageReader
from geoload.errors import TransientError
from geoload.utils.formatting import format_list
from geoload.utils.types import IntArray


@dataclass(frozen=True, slots=True)
class BatchPlan:
    """A request, and the data that each reader requires for it. Any thread may read any slice of its rows.

    The key `image` is read first, since the masks depend on its validity.
    """

    request: BatchRequest
    image_reader: ImageReader
    image_plan: NormalizedPixelPlan
    extra_plans: Sequence[tuple[FieldReader[Any], Any]]  # Each later reader, with the result of its `plan_read`.
    scene_ids: Sequence[str]  # These name the scene of a sample that fails.

    def read_into(self, rows: slice, batch: BatchArrays) -> None:
        """Write the samples `rows` to `batch`, whose arrays have that many rows. An error names the failed sample."""
        view_count = self.request.view_count
        if view_count is not None:  # To a reader, each view is a separate sample.
            rows = slice(rows.start * view_count, rows.stop * view_count)
            batch = {key: array.reshape(-1, *array.shape[2:]) for key, array in batch.items()}
        try:
            self.image_reader.read_into(self.image_plan, rows, batch)
            for reader, field_plan in self.extra_plans:
                reader.read_into(field_plan, rows, batch)
        except (TransientError, CancelledError):
            raise  # No sample causes these, and a search for one would wait for the timeout again.
        except Exception as error:
            if self.request.sample_indices is not None:
                error.add_note(self._describe_failure(self.request.sample_indices, rows, batch))
            raise

    def _describe_failure(self, sample_indices: IntArray, rows: slice, batch: BatchArrays) -> str:
        failing_row = self._find_failing_row(rows, batch)
        if failing_row is None:
            return f"In one of the samples {format_list(sample_indices[rows])}."
        scene_index, row, column = self.request.windows.locations[failing_row].tolist()
        scene_id = self.scene_ids[scene_index]
        return f"In sample {sample_indices[failing_row]}: scene {scene_id!r} at row {row}, column {column}."

    def _find_failing_row(self, rows: slice, batch: BatchArrays) -> int | None:
        """Read `rows` again one at a time into `batch`, and return the first that fails, or None if none does."""
        if rows.stop - rows.start == 1:
            return int(rows.start)
        first_sample = {key: array[:1] for key, array in batch.items()}
        # Without sample indices, `read_into` does not describe a failure.
        unannotated_plan = replace(self, request=self.request._replace(sample_indices=None, view_count=None))
        for row in range(rows.start, rows.stop):
            try:
                unannotated_plan.read_into(slice(row, row + 1), first_sample)
            except Exception:
                return row
        return None
