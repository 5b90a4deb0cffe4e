"""The protocol of the readers of sample keys, and the request that they plan."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from geoload.batching.fields import FieldSpecs
from geoload.model.windows import Windows
from geoload.utils.types import Array, IntArray, Shape

if TYPE_CHECKING:
    from geoload.batching.warps import Warps

type BatchArrays = Mapping[str, Array]  # Each array has a leading axis of samples.


class BatchRequest(NamedTuple):
    """The samples to read. Each array has one row for each window, and a sample has one window for each view."""

    windows: Windows
    sample_indices: IntArray | None = None  # These index a dataset. They are None for `TileSet.read`.
    d4_codes: IntArray | None = None  # These are None without augmentation.
    point_indices: IntArray | None = None  # These are rows of the points file of `PointCrops`.
    prefetch_tiles: bool = False  # Locating all tiles at once saves time if the rows are read in several slices.
    warps: "Warps | None" = None  # These are set instead of `d4_codes` if the pixels are resampled.
    view_count: int | None = None  # This is None if a sample has no axis of views.

    @property
    def sample_count(self) -> int:
        return len(self.windows) // (self.view_count or 1)

    def repeat_for_views(self, view_count: int | None) -> "BatchRequest":
        """Return a request with `view_count` consecutive rows for each row of this one, which is not augmented."""
        if view_count is None:
            return self
        return self._replace(
            windows=self.windows.repeat_each(view_count),
            sample_indices=None if self.sample_indices is None else self.sample_indices.repeat(view_count),
            point_indices=None if self.point_indices is None else self.point_indices.repeat(view_count),
            view_count=view_count,
        )


class FieldReader[FieldPlan](Protocol):
    """Reads one key of a sample, or a group of keys that are written together.

    A reader is immutable and picklable, and many threads use it at once. `readers.create_field_readers` lists them.
    """

    def get_specs(self, size: Shape) -> FieldSpecs:
        """Return the spec of each key that `read_into` writes, for windows of `size`."""

    def plan_read(self, request: BatchRequest) -> FieldPlan:
        """Return the data that `read_into` requires for any rows of `request`. It must not be modified later."""

    def read_into(self, plan: FieldPlan, rows: slice, batch: BatchArrays) -> None:
        """Write the `rows` of `plan` to `batch`, whose arrays have exactly that many rows.

        The keys of earlier readers are written already.
        """


type ReaderConverter = Callable[[FieldReader[Any]], FieldReader[Any]]
