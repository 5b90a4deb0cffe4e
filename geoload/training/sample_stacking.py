"""The collation of samples that are dicts of equally shaped tensors, into memory that is reused."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from geoload.training.batches import Batch
from geoload.training.worker_ipc import is_dense_tensor, view_as_bytes, wrap_array
from geoload.utils.buffer_pool import allocate_pooled_array

type SampleLayout = list[tuple[str, torch.dtype, tuple[int, ...]]]  # It has the key, dtype and shape of each tensor.


def find_common_layout(samples: Sequence[Any]) -> SampleLayout | None:
    """Return the layout of `samples`, or None unless all are dicts of dense CPU tensors with the same layout."""
    layouts = []
    for sample in samples:
        if type(sample) is not dict or not all(map(is_dense_tensor, sample.values())):
            return None
        layouts.append([(key, tensor.dtype, tuple(tensor.shape)) for key, tensor in sample.items()])
    return layouts[0] if all(layout == layouts[0] for layout in layouts) else None


def allocate_tensor(shape: tuple[int, ...], dtype: torch.dtype, is_pinned: bool = False) -> torch.Tensor:
    """Return an uninitialized tensor of any dtype in pooled or pinned memory."""
    nbytes = math.prod(shape) * dtype.itemsize
    if is_pinned or not nbytes:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=is_pinned)
    return wrap_array(allocate_pooled_array((nbytes,), np.uint8)).view(dtype).view(shape).data


def allocate_stacked_batch(layout: SampleLayout, sample_count: int, is_pinned: bool) -> Batch:
    """Return uninitialized tensors for `sample_count` samples of `layout`."""
    return {key: allocate_tensor((sample_count, *shape), dtype, is_pinned) for key, dtype, shape in layout}


def stack_samples(samples: Sequence[Batch], output: Batch) -> Batch:
    """Write `samples` into the rows of `output`, and return it."""
    for key, tensor in output.items():
        torch.stack([sample[key] for sample in samples], out=tensor)
    return output


def copy_tensor(source: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
    """Copy `source` into the contiguous `output`, and return that. A contiguous copy starts none of torch's threads."""
    if source.is_contiguous():
        view_as_bytes(output)[:] = view_as_bytes(source)
    else:
        output.copy_(source)
    return output
