"""Where a prefetcher's threads write batches. `cuda.output` has the implementation for a device."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from geoload.batching.field_reader import BatchArrays
from geoload.batching.fields import FieldSpecs
from geoload.training.batches import Batch, allocate_batch, slice_batch
from geoload.training.worker_ipc import wrap_array


class BatchOutput(Protocol):
    """Allocates batches, and lets any thread write some of their rows."""

    def allocate_batch(self, sample_count: int) -> Batch:
        """Return uninitialized tensors for `sample_count` samples."""

    def open_rows(self, batch: Batch, rows: slice) -> AbstractContextManager[BatchArrays]:
        """Return a context with the arrays that `BatchPlan.read_into` writes for `rows` of an allocated batch."""

    def take_rows(self, batch: Batch, rows: slice) -> Batch:
        """Return written `rows` of an allocated batch without a copy, for use on this thread."""


class _HostBatch(Batch):
    """Tensors and their arrays. Converting them again for each small batch would take a fifth of its time."""

    arrays: BatchArrays


class HostOutput(NamedTuple):
    """The `BatchOutput` whose batches are in the host's memory."""

    specs: FieldSpecs
    is_pinned: bool

    def allocate_batch(self, sample_count: int) -> Batch:
        batch = _HostBatch(allocate_batch(self.specs, sample_count, self.is_pinned))
        batch.arrays = {key: tensor.numpy() for key, tensor in batch.items()}
        return batch

    def open_rows(self, batch: Batch, rows: slice) -> AbstractContextManager[BatchArrays]:
        assert isinstance(batch, _HostBatch)
        return nullcontext({key: array[rows] for key, array in batch.arrays.items()})

    def take_rows(self, batch: Batch, rows: slice) -> Batch:
        """Return `rows`. Unless they are pinned, they have separate storages, so saving them saves no other rows."""
        assert isinstance(batch, _HostBatch)
        if rows.stop - rows.start == len(batch.arrays["scene"]):
            return dict(batch)
        if self.is_pinned:
            return slice_batch(batch, rows)
        return {key: wrap_array(array[rows]) for key, array in batch.arrays.items()}
