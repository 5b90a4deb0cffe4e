"""Copying batches that were finished on the host, as after a transform, to a CUDA device."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

import torch

from geoload.executors.threads import map_one_ahead
from geoload.training.batches import Batch
from geoload.training.cuda.work_queue import WorkQueue
from geoload.training.devices import copy_to_device

type ConvertBatch = Callable[[Batch], Batch]


def transfer_batches(
    batches: Iterable[Batch], device: torch.device, pin_batch: ConvertBatch, cast_images: ConvertBatch
) -> Generator[Batch]:
    """Yield each batch on `device`. A thread pins, copies and casts the next while the caller uses the current one."""
    queue = WorkQueue(device)

    def acquire_batches() -> Iterator[Batch]:
        for batch in batches:
            queue.acquire_from_caller(batch.values())  # A transform may have computed tensors on the GPU.
            yield batch

    def enqueue_batch(batch: Batch) -> tuple[Batch, Any]:
        with queue.use_stream():
            device_batch = cast_images(copy_to_device(pin_batch(batch), queue.device))
        return device_batch, queue.record_event(sum(getattr(value, "nbytes", 0) for value in batch.values()))

    with closing(map_one_ahead(enqueue_batch, acquire_batches())) as results:
        for batch, event in results:
            queue.release_to_caller(batch.values(), [event])
            yield batch
