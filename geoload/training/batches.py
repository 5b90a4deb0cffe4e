"""The tensors of a batch: allocating, filling and slicing them, and collating them without a copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from geoload.batching.batch_plan import BatchPlan
from geoload.batching.fields import FieldSpec
from geoload.training.worker_ipc import SharedMemoryBatch, allocate_shared_array, wrap_array
from geoload.utils.buffer_pool import allocate_pooled_array

Batch = dict[str, torch.Tensor]


def allocate_batch(
    specs: Mapping[str, FieldSpec], sample_count: int, is_pinned: bool = False, use_shared_memory: bool = True
) -> Batch:
    """Return uninitialized tensors for `sample_count` samples.

    `use_shared_memory` applies only in a `DataLoader` worker. It suits a batch that goes to the parent process as it
    is, and no other, since each block of shared memory holds a file descriptor.
    """
    if is_pinned:
        return {key: _allocate_pinned_tensor(spec, sample_count) for key, spec in specs.items()}
    allocate_array = allocate_shared_array if use_shared_memory and get_worker_info() else allocate_pooled_array
    return {key: wrap_array(allocate_array((sample_count, *spec.shape), spec.dtype)) for key, spec in specs.items()}


def _allocate_pinned_tensor(spec: FieldSpec, sample_count: int) -> torch.Tensor:
    """Return pinned memory. Torch reuses it once it is freed, after any copy that still reads it."""
    dtype = get_torch_dtype(spec.dtype)
    return torch.empty((sample_count, *spec.shape), dtype=dtype, device="cpu", pin_memory=True)


def fill_batch(batch: Batch, plan: BatchPlan) -> None:
    """Read all rows of `plan` into `batch`, on this thread."""
    plan.read_into(slice(0, plan.request.sample_count), {key: tensor.numpy() for key, tensor in batch.items()})


def slice_batch(batch: Batch, rows: slice) -> Batch:
    """Return views of `rows`. Each has a separate version counter, or autograd would see an edit of one in all."""
    return {key: tensor[rows].data for key, tensor in batch.items()}


def get_torch_dtype(dtype: DTypeLike) -> torch.dtype:
    torch_dtype: torch.dtype = getattr(torch, np.dtype(dtype).name)
    return torch_dtype


def export_batch(batch: Batch) -> Batch:
    """Return a new dict of `batch` for the user. From a worker, it reaches the parent process without a copy."""
    return SharedMemoryBatch(batch) if get_worker_info() else dict(batch)


class _SampleView(Batch):
    """A sample whose tensors are views of one row of a batch."""

    batch: Batch
    row: int
    original_views: tuple[tuple[torch.Tensor, torch.Size, tuple[int, ...]], ...]  # tensor, shape, strides

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def is_view_of(self, batch: Batch, row: int) -> bool:
        """Return whether this is still `row` of `batch`. A collate function may reorder, replace or reshape it."""
        return (
            self.batch is batch
            and self.row == row
            and list(self) == list(batch)
            and all(
                tensor is original and tensor.shape == shape and tensor.stride() == strides
                for tensor, (original, shape, strides) in zip(self.values(), self.original_views, strict=True)
            )
        )


def unbind_batch(batch: Batch) -> list[Batch]:
    """Return the samples of `batch` as views. `default_collate` turns the unmodified list back into `batch`."""
    samples: list[Batch] = []
    for row, tensors in enumerate(zip(*(tensor.unbind() for tensor in batch.values()), strict=True)):
        sample = _SampleView(zip(batch, tensors, strict=True))
        sample.batch = batch
        sample.row = row
        sample.original_views = tuple((tensor, tensor.shape, tensor.stride()) for tensor in tensors)
        samples.append(sample)
    return samples


def _collate_sample_views(samples: list[Any], *, collate_fn_map: Any = None) -> Any:
    """Return the batch that `samples` are exactly the rows of, or else collate them as plain dicts."""
    # A sample that was rebuilt from its type has no attributes, and the later samples may be plain dicts.
    batch = getattr(samples[0], "batch", None)
    if (
        batch is not None
        and len(samples) == len(batch["scene"])
        and all(hasattr(sample, "batch") and sample.is_view_of(batch, row) for row, sample in enumerate(samples))
    ):
        return export_batch(batch)
    return collate([dict(sample) for sample in samples], collate_fn_map=collate_fn_map)


default_collate_fn_map[_SampleView] = _collate_sample_views
