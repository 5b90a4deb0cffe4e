"""Transforming batches in worker processes, ahead of the training loop.

Each batch is divided into tasks of a few rows. For each task, a thread copies the rows to an idle worker and copies
the results back, so the training thread copies nothing, and the input stays intact if the batch must be repeated.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from geoload.executors.parent_watchdog import ParentWatchdog
from geoload.executors.thread_pool import Task, ThreadPool
from geoload.training.batches import Batch, unbind_batch
from geoload.training.sample_stacking import (
    SampleLayout,
    allocate_stacked_batch,
    copy_tensor,
    find_common_layout,
    stack_samples,
)
from geoload.training.transform_worker import SharedBuffer, TransformWorker
from geoload.utils.buffer_pool import default_pool
from geoload.utils.types import IntArray

type TransformSamples = Callable[[Batch, IntArray], list[Any]]


class PoolLimits(NamedTuple):
    """How a `TransformPool` divides the batches of one iteration."""

    worker_count: int
    rows_per_task: int
    lookahead_batch_count: int  # This many batches are submitted beyond the one that the training loop waits for.
    buffer_bytes: int
    timeout_seconds: float


class PendingBatch(NamedTuple):
    """A batch that workers are transforming."""

    output: Batch  # It is empty without a layout.
    tasks: list[tuple[slice, Task[list[Any] | None]]]  # A task has no result if it has written its rows of `output`.

    def wait_for_result(self) -> Batch | list[Any]:
        """Return the stacked batch if all samples had the pool's layout, and otherwise the samples.

        Raises:
            WorkerError: If any task has no valid result.
        """
        results = [(rows, task.wait_for_result()) for rows, task in self.tasks]
        if all(samples is None for _, samples in results):
            return self.output
        output_samples = [dict(sample) for sample in unbind_batch(self.output)]
        return [sample for rows, samples in results for sample in samples or output_samples[rows]]


class TransformPool:
    """Worker processes that call `transform_samples`. Samples that have `layout` are stacked as they arrive."""

    def __init__(
        self, transform_samples: TransformSamples, limits: PoolLimits, layout: SampleLayout | None, is_pinned: bool
    ) -> None:
        self._transform_samples = transform_samples
        self._limits = limits
        self._layout = layout
        self._is_pinned = is_pinned
        self._owner_pid = os.getpid()
        self._watchdog = ParentWatchdog()
        self._workers: list[TransformWorker] = []
        self._idle_workers: SimpleQueue[TransformWorker] = SimpleQueue()
        self._threads = ThreadPool(limits.worker_count, lambda: None, threading.Event())

    def start_workers(self) -> None:
        """Fork the workers. The caller must close the pool even if this raises `OSError`."""
        default_pool.retire_buffers()  # Otherwise copy-on-write faults cost the parent up to a second.
        for _ in range(self._limits.worker_count):
            self._workers.append(TransformWorker(self._handle_request, self._limits.buffer_bytes, self._watchdog))
            self._idle_workers.put(self._workers[-1])

    def submit_batch(self, batch: Batch, sample_indices: IntArray) -> PendingBatch:
        """Start transforming `batch`, which is not modified."""
        output = allocate_stacked_batch(self._layout or [], len(sample_indices), self._is_pinned)
        tasks = []
        for start in range(0, len(sample_indices), self._limits.rows_per_task):
            rows = slice(start, start + self._limits.rows_per_task)
            tasks.append(
                (rows, self._threads.submit_task(partial(self._run_task, batch, sample_indices, output, rows)))
            )
        return PendingBatch(output, tasks)

    def close(self) -> None:
        """End the workers and the threads. In a process that inherited this pool, do nothing."""
        if os.getpid() != self._owner_pid:
            return
        try:
            for worker in self._workers:
                worker.kill_process()
        finally:
            self._watchdog.close()
        self._threads.close()
        for worker in self._workers:
            worker.close()

    def _run_task(self, batch: Batch, sample_indices: IntArray, output: Batch, rows: slice) -> list[Any] | None:
        request = {key: tensor[rows] for key, tensor in batch.items()}, sample_indices[rows]
        worker = self._idle_workers.get()
        try:
            response = worker.send_request(request, self._limits.timeout_seconds)
            if isinstance(response, list):
                return response
            for key, tensor in output.items():
                copy_tensor(response[key], tensor[rows])
            return None
        finally:
            self._idle_workers.put(worker)

    def _handle_request(self, request: tuple[Batch, IntArray], buffer: SharedBuffer) -> Batch | list[Any]:
        """Return the transformed samples, stacked in `buffer` if they have the layout. This runs in a worker."""
        samples = self._transform_samples(*request)
        if not self._layout or find_common_layout(samples) != self._layout:
            return samples
        output = {key: buffer.allocate_tensor((len(samples), *shape), dtype) for key, dtype, shape in self._layout}
        return stack_samples(samples, output)
