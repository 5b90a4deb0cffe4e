"""The `BatchOutput` whose batches are in device memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from geoload.batching.field_reader import BatchArrays
from geoload.batching.fields import FieldSpecs
from geoload.training.batches import Batch, get_torch_dtype, slice_batch
from geoload.training.cuda.work_queue import WorkQueue
from geoload.training.image_format import ImageFormat


class _PendingBatch(Batch):
    """Tensors on the device, and the events after which their rows are written."""

    events: list[Any]


class DeviceOutput:
    """Writes batches on the threads that call `open_rows`. Keys that have no device reader are read and then copied."""

    def __init__(self, queue: WorkQueue, specs: FieldSpecs, image_format: ImageFormat) -> None:
        self._queue = queue
        self._specs = specs
        self._image_format = image_format

    def allocate_batch(self, sample_count: int) -> Batch:
        batch = _PendingBatch()
        batch.events = []
        device = self._queue.device
        with self._queue.use_stream():
            for key, spec in self._specs.items():
                shape = (sample_count, *spec.shape)
                if key in self._image_format.keys:
                    batch[key] = self._image_format.allocate_image(shape, device)
                else:
                    batch[key] = torch.empty(shape, dtype=get_torch_dtype(spec.dtype), device=device)
        return batch

    @contextmanager
    def open_rows(self, batch: Batch, rows: slice) -> Iterator[BatchArrays]:
        assert isinstance(batch, _PendingBatch)
        # Inference mode may write to any tensor, including one that the training thread allocated in that mode.
        with torch.inference_mode(), self._queue.use_stream():
            targets = {key: tensor[rows] for key, tensor in batch.items()}
            host_tensors = {
                key: self._queue.allocate_host_tensor(targets[key].shape, spec.dtype)
                for key, spec in self._specs.items()
                if not spec.is_written_on_device
            }
            arrays: dict[str, Any] = targets | {key: tensor.numpy() for key, tensor in host_tensors.items()}
            yield arrays
            for key, tensor in host_tensors.items():
                if key in self._image_format.keys and self._image_format.is_cast:
                    tensor = self._image_format.clamp_image(tensor.to(self._queue.device, non_blocking=True))
                targets[key].copy_(tensor, non_blocking=True)
        batch.events.append(self._queue.record_event(sum(tensor.nbytes for tensor in targets.values())))

    def take_rows(self, batch: Batch, rows: slice) -> Batch:
        assert isinstance(batch, _PendingBatch)
        self._queue.release_to_caller(batch.values(), batch.events)
        return slice_batch(batch, rows)
