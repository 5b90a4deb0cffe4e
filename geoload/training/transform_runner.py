"""The choice between the caller's process and worker processes for a user's transform.

The caller's process defines the result. A batch from workers is delivered only if the transform's state was the same
in the workers after each task as it is in the caller's process when the batch is requested. After any difference or
failure, the caller's process repeats that batch and runs the rest of the epoch, so it also raises the errors.
"""

import logging
import math
import sys
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import islice
from typing import Any

import torch
from torch.utils.data import get_worker_info

from geoload.training.batch_source import BatchSource
from geoload.training.batches import Batch
from geoload.training.policy import TransformLimits
from geoload.training.sample_stacking import SampleLayout, allocate_stacked_batch, find_common_layout, stack_samples
from geoload.training.transform_pool import PendingBatch, PoolLimits, TransformPool
from geoload.training.transform_state import UnknownStateError, compute_state_digest
from geoload.training.transform_worker import WorkerError
from geoload.utils.arithmetic import ceil_div
from geoload.utils.resources import count_usable_cores
from geoload.utils.types import IntArray

type InputBatch = tuple[Batch, IntArray]  # A batch comes with the indices of its samples.
type TransformedBatch = Batch | list[Any]  # This is a stacked batch, or samples that must be collated.

_TRIAL_BATCH_COUNT = 2  # The first call of a transform may initialize its state.
_TASKS_PER_WORKER = 2
_BUFFER_HEADROOM = 8  # A worker's buffers hold results that are this many times larger than the measured ones.
_STATE_CHANGE_REASON = "its state changes during the epoch, such as a random generator, a counter or a parameter"

_logger = logging.getLogger("geoload")
_logged_levels: weakref.WeakKeyDictionary[object, set[int]] = weakref.WeakKeyDictionary()  # The keys are pipelines.


class TransformRunner:
    """Transforms the batches of one iteration, in order."""

    def __init__(
        self, source: BatchSource, epoch: int, limits: TransformLimits, is_stacked: bool, is_pinned: bool
    ) -> None:
        """`is_stacked` allows results that are stacked already, and `is_pinned` puts those in pinned memory."""
        assert source.pipeline
        self._source = source
        self._pipeline = source.pipeline
        self._epoch = epoch
        self._limits = limits
        self._policy = limits.policy
        self._is_stacked = is_stacked
        self._is_pinned = is_pinned
        self._remaining_batch_count = 0
        self._digest: bytes | None = None  # It is None if the state is unknown.
        self._digest_seconds = 0.0
        self._fallback_reason = _STATE_CHANGE_REASON
        self._unfinished_inputs: deque[InputBatch] = deque()  # These were read ahead for the workers.
        self._read_error: Exception | None = None
        # These describe the latest batch that this process transformed.
        self._batch_size = 0
        self._sample_seconds = 0.0
        self._sample_bytes = 0  # This is the size of a sample's input and result together.
        self._layout: SampleLayout | None = None

    def transform_batches(self, inputs: Iterator[InputBatch], batch_count: int) -> Generator[TransformedBatch]:
        """Yield the result for each of the `batch_count` inputs. Closing the generator ends the workers."""
        self._remaining_batch_count = batch_count
        self._update_digest()
        is_stable = False
        for input_batch in islice(inputs, _TRIAL_BATCH_COUNT):
            yield self._transform_locally(*input_batch)
            del input_batch
            if is_stable := self._update_digest():
                break

        if limits := self._compute_pool_limits():
            if is_stable:
                yield from self._transform_in_workers(inputs, limits)
            else:
                self._log_fallback(logging.WARNING, self._fallback_reason)

        while self._unfinished_inputs:
            yield self._transform_locally(*self._unfinished_inputs.popleft())
        if self._read_error:
            raise self._read_error
        for input_batch in inputs:
            yield self._transform_locally(*input_batch)

    def _update_digest(self) -> bool:
        """Record the transform's current state, and return whether it is known to equal the previous one."""
        previous_digest = self._digest
        start_time = self._policy.clock()
        try:
            self._digest = compute_state_digest(self._pipeline.steps, self._policy)
        except UnknownStateError as error:
            self._digest = None
            self._fallback_reason = str(error)
            return False
        self._digest_seconds = self._policy.clock() - start_time
        return self._digest == previous_digest

    def _transform_locally(self, batch: Batch, sample_indices: IntArray) -> TransformedBatch:
        """Return the result for `batch` from this thread, and measure its cost."""
        self._remaining_batch_count -= 1
        self._batch_size = len(sample_indices)
        # The rounding of a sum depends on torch's thread count, which is 1 in a worker. A transform with unknown state,
        # such as a large model, never runs in one.
        with nullcontext() if self._digest is None else _use_one_torch_thread():
            start_time = self._policy.clock()
            samples = self._transform_rows(batch, sample_indices, slice(0, 1))
            if self._batch_size > 1:  # The first sample is not timed, since it may import modules.
                start_time = self._policy.clock()
                samples += self._transform_rows(batch, sample_indices, slice(1, None))
            self._sample_seconds = (self._policy.clock() - start_time) / max(1, self._batch_size - 1)
        self._sample_bytes = _count_tensor_bytes(batch) // self._batch_size + _count_tensor_bytes(samples[0])
        # In a `DataLoader` worker, torch's collation allocates the shared memory.
        self._layout = find_common_layout(samples) if self._is_stacked and not get_worker_info() else None
        if not self._layout:
            return samples
        return stack_samples(samples, allocate_stacked_batch(self._layout, len(samples), self._is_pinned))

    def _transform_rows(self, batch: Batch, sample_indices: IntArray, rows: slice) -> list[Any]:
        row_batch = {key: tensor[rows] for key, tensor in batch.items()}
        return self._source.transform_samples(row_batch, sample_indices[rows], self._epoch)

    def _compute_pool_limits(self) -> PoolLimits | None:
        """Return the limits of a pool for the remaining batches, or None if workers would not be faster."""
        policy = self._policy
        worker_count = self._limits.thread_count or min(count_usable_cores(), policy.max_default_worker_count)
        if worker_count == 1 or not self._remaining_batch_count or get_worker_info():
            return None
        if sys.platform != "linux":
            self._log_fallback(logging.INFO, f"forking is not safe on {sys.platform}")
            return None

        max_lookahead_count = max(1, self._limits.prefetch_bytes // (self._batch_size * self._sample_bytes))
        max_row_count = max_lookahead_count * self._batch_size
        target_row_count = min(
            math.ceil(policy.task_seconds / max(self._sample_seconds, sys.float_info.epsilon)),
            policy.max_task_bytes // self._sample_bytes,
            max_row_count // worker_count,
        )
        tasks_per_batch = ceil_div(self._batch_size, max(1, target_row_count))
        rows_per_task = ceil_div(self._batch_size, tasks_per_batch)
        task_seconds = rows_per_task * self._sample_seconds
        task_bytes = rows_per_task * self._sample_bytes

        overhead_seconds = policy.request_seconds + self._digest_seconds + task_bytes / policy.copy_bytes_per_second
        remaining_seconds = self._remaining_batch_count * self._batch_size * self._sample_seconds
        is_faster = task_seconds > overhead_seconds and remaining_seconds >= policy.min_remaining_seconds
        if not is_faster:
            reason = f"workers would not be faster at {1000 * self._sample_seconds:.2g} ms for each sample"
            self._log_fallback(logging.INFO, f"{reason} and {remaining_seconds:.2g} s for the rest of the epoch")
            return None
        lookahead_count = min(max_lookahead_count, ceil_div(_TASKS_PER_WORKER * worker_count, tasks_per_batch))
        return PoolLimits(
            worker_count=min(worker_count, tasks_per_batch * min(lookahead_count + 1, self._remaining_batch_count)),
            rows_per_task=rows_per_task,
            lookahead_batch_count=lookahead_count,
            buffer_bytes=_BUFFER_HEADROOM * task_bytes,
            timeout_seconds=policy.timeout_seconds + policy.timeout_task_multiple * task_seconds,
        )

    def _transform_in_workers(self, inputs: Iterator[InputBatch], limits: PoolLimits) -> Generator[TransformedBatch]:
        """Yield results until the inputs end or a result is not valid, and leave the rest in `_unfinished_inputs`."""
        pending_batches: deque[PendingBatch] = deque()
        try:
            pool = TransformPool(self._transform_and_check, limits, self._layout, self._is_pinned)
            with closing(pool):
                pool.start_workers()
                while True:
                    for input_batch in self._read_ahead(inputs, limits.lookahead_batch_count + 1):
                        pending_batches.append(pool.submit_batch(*input_batch))
                    if not pending_batches:
                        return
                    result = pending_batches.popleft().wait_for_result()
                    self._unfinished_inputs.popleft()
                    self._remaining_batch_count -= 1
                    if not self._remaining_batch_count:
                        break
                    yield result
                    del result
                    self._check_state()
        except WorkerError as error:
            self._log_fallback(logging.WARNING, str(error))
        except OSError as error:
            self._log_fallback(logging.WARNING, f"worker processes cannot be started ({error})")
        else:
            yield result  # The workers end before the last batch, since the loop may never request another.

    def _read_ahead(self, inputs: Iterator[InputBatch], batch_count: int) -> Iterator[InputBatch]:
        """Yield new inputs until `batch_count` are unfinished. An error is saved until the earlier ones are done."""
        try:
            for input_batch in islice(inputs, batch_count - len(self._unfinished_inputs)):
                self._unfinished_inputs.append(input_batch)
                yield input_batch
        except Exception as error:
            self._read_error = error

    def _transform_and_check(self, batch: Batch, sample_indices: IntArray) -> list[Any]:
        """Return the transformed samples in a worker, unless transforming them has changed the state."""
        samples = self._source.transform_samples(batch, sample_indices, self._epoch)
        self._check_state()
        return samples

    def _check_state(self) -> None:
        """Raise `WorkerError` unless the transform's state is that at the fork."""
        try:
            digest = compute_state_digest(self._pipeline.steps, self._policy)
        except UnknownStateError as error:
            raise WorkerError(str(error)) from error
        if digest != self._digest:
            raise WorkerError(_STATE_CHANGE_REASON)

    def _log_fallback(self, level: int, reason: str) -> None:
        """Log why the transform runs in this process, once for each dataset and `level`."""
        levels = _logged_levels.setdefault(self._pipeline, set())
        if level not in levels:
            levels.add(level)
            _logger.log(level, "`transform` runs in the training process, on one core, because %s.", reason)


@contextmanager
def _use_one_torch_thread() -> Iterator[None]:
    thread_count = torch.get_num_threads()
    if thread_count == 1:
        yield
        return
    try:
        torch.set_num_threads(1)
        yield
    finally:
        torch.set_num_threads(thread_count)


def _count_tensor_bytes(value: object) -> int:
    """Return the size of the arrays and dense tensors in a sample or a batch, which may be nested."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_count_tensor_bytes, value))
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        return 0
    nbytes = getattr(value, "nbytes", 0)
    return nbytes if isinstance(nbytes, int) else 0
