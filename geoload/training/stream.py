"""The iterable dataset, whose threads fill entire batches ahead of the training loop."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from geoload.errors import ArgumentError
from geoload.kernels.random_bits import permute_indices
from geoload.sampling.partition import EpochPartition
from geoload.training.batch_source import StreamableDataset
from geoload.training.batches import Batch, export_batch
from geoload.training.dataset import reject_overridden_getitem
from geoload.training.devices import validate_device
from geoload.training.epochs import EpochCounter, EpochHistory, ResumePoint
from geoload.training.finisher import BatchFinisher, OutputOptions
from geoload.training.memory_check import check_memory, compute_sample_bytes
from geoload.training.policy import StreamPolicy
from geoload.training.prefetcher import PrefetchedBatches, StepSchedule
from geoload.training.stage_factory import StageFactory
from geoload.training.wait_timer import WaitTimer
from geoload.utils.arithmetic import ceil_div
from geoload.utils.interrupts import install_interrupt_hook
from geoload.utils.validation import check_picklable, validate_int

_MAX_THREAD_COUNT = 1024


class TileStream(IterableDataset[Batch]):
    """Batches of a `TileDataset`, which threads fill ahead of the training loop.

    Iterate it directly. It also works in `DataLoader(stream, batch_size=None)`, where workers yield the same batches
    more slowly. A batch is a dict of tensors: the keys of a `TileDataset` sample, with a leading axis of samples.

    Each iteration is the next epoch. A new stream continues from the last iteration over its dataset with the same
    `rank`, `world_size`, `shuffle` and `batch_size`. Batches depend only on the dataset's seed and the epoch, for any
    number of threads or workers.

    Batches are yours to keep: their memory is reused only when no tensor or view refers to it. Small batches are slices
    of blocks of up to 48 MiB, so `clone()` a tensor that you keep for long.

    Args:
        dataset: The `TileDataset` to read.
        batch_size: The number of samples in a batch, for each rank.
        shuffle: Whether each epoch has another random order.
        drop_last: Whether to omit a last step that has fewer than `batch_size * world_size` samples.
        device: The device to copy batches to. On CUDA, they are assembled there from raw pixels. It must be None or
            the CPU in `DataLoader` workers.
        device_cache: The most GPU memory, such as "20GB", in which raw tiles stay from one epoch to the next. It needs
            a CUDA `device`, and no `transform` or `collate_fn`. Leaving a loop early frees it.
        pin_memory: Whether host batches are pinned. They are where there is a CUDA or XPU device, unless this is
            False, and never in workers.
        threads: The number of threads. The default is one for each CPU, up to 8, and one more for a service.
            It is also the number of processes that run a `transform`, by default up to 16. With 1, none is started.
        rank: The rank of this process. The default is that of `torch.distributed`, or 0.
        world_size: The number of ranks. Pass it together with `rank`.
        prefetch_bytes: The most memory that batches prepared ahead may take. One batch is always prepared.
        each_once: Whether every sample appears exactly once over all ranks, for evaluation. Ranks may then take
            unequal numbers of steps. Otherwise a last step with fewer samples than ranks repeats some, which are
            invalid and unlabeled unless `shuffle` is set.
        dtype: The dtype of the images: `torch.float32`, `torch.bfloat16` or `torch.float16`.
        channels_last: Whether the images have the memory format `torch.channels_last`. A time series cannot.
        collate_fn: A function from a list of samples to a batch, which must be a dict. The default is torch's.

    Example:
        `data.yaml` is a config with a `mask` layer, as in `help(geoload.TileDataset)`.

        >>> dataset = geoload.TileDataset("data.yaml", size=256, split="train", augment="d4")
        >>> stream = geoload.TileStream(dataset, batch_size=32, shuffle=True, device="cuda")
        >>> for epoch in range(10):
        ...     for batch in stream:
        ...         loss = criterion(model(batch["image"]), batch["mask"])
    """

    policy = StreamPolicy()

    def __init__(
        self,
        dataset: StreamableDataset,
        *,
        batch_size: int,
        shuffle: bool = False,
        drop_last: bool = False,
        device: str | int | torch.device | None = None,
        device_cache: int | str = 0,
        pin_memory: bool | None = None,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        prefetch_bytes: int = 256 << 20,
        each_once: bool = False,
        dtype: torch.dtype = torch.float32,
        channels_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        """Validate the arguments. No pixel is read until the first batch is requested.

        Raises:
            ArgumentError: If an argument is invalid, the dataset has too few samples for one step, two batches
                exceed the memory limit, or `device_cache` exceeds the free memory of the device.
        """
        # The class is tested, since a wrapper may forward attributes to a dataset and still change its samples.
        if not hasattr(type(dataset), "batch_source"):
            raise ArgumentError(
                f"TileStream got a {type(dataset).__name__}. Pass a `geoload.TileDataset`; for a subset or a "
                "concatenation, use a `DataLoader`."
            )
        reject_overridden_getitem(dataset, "a TileStream")
        if each_once and drop_last:
            raise ArgumentError("each_once keeps every sample, and drop_last does not. Pass only one of them.")
        self.dataset = dataset
        self.batch_size = validate_int("batch_size", batch_size)
        self.shuffle = shuffle
        self.drop_last = drop_last
        self._pad_last_step = not each_once
        self._stages = StageFactory(
            device=None if device is None else validate_device(device),
            options=OutputOptions(dtype, channels_last, pin_memory, collate_fn),
            thread_count=None if threads is None else validate_int("threads", threads, 1, _MAX_THREAD_COUNT),
            prefetch_bytes=validate_int("prefetch_bytes", prefetch_bytes, 0),
        )
        self._rank_and_world_size = _validate_rank(rank, world_size)
        self._check_batches_are_feasible()
        self._stages.select_assembly(dataset.batch_source, device_cache, self.policy)

        self._epoch_counter = EpochCounter(self._get_epoch_history().get_next_epoch())
        self._resume_point = ResumePoint()
        # During an iteration in this process, this is its epoch and the position after the delivered batches.
        self._progress: tuple[int, int] | None = None
        self._wait_timer = WaitTimer()
        permute_indices(0, 1, np.zeros(1, np.int64))  # This loads the kernel, so that forked workers inherit it.

    @property
    def device(self) -> torch.device | None:
        """The device that batches are delivered on, or None for the host."""
        return self._stages.device

    @property
    def wait_share(self) -> float:
        """The fraction of the latest iteration, from its first batch on, that the loop spent waiting for batches."""
        return self._wait_timer.wait_fraction

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next iteration. A loaded checkpoint of the same epoch still applies.

        Args:
            epoch: A non-negative integer. Each later iteration adds 1.
        """
        self._epoch_counter.set_next_epoch(validate_int("epoch", epoch, 0))
        self._get_epoch_history().reset_peek_count()
        self._progress = None

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint of the position after the batches that were yielded, whatever was prefetched.

        Returns:
            A dict of JSON values for `load_state_dict`. It is the same on every rank.

        Raises:
            ArgumentError: If `DataLoader` workers iterate this stream.
        """
        next_epoch = self._epoch_counter.next_epoch
        loaded_position = self._resume_point.get_position(self._epoch_counter.iteration_count, next_epoch)
        if get_worker_info() or (self._epoch_counter.is_in_workers and loaded_position is None):
            raise ArgumentError(
                "state_dict() cannot count what DataLoader workers delivered. Iterate the TileStream itself, which "
                "is faster; or save the epoch's number, and resume with `set_epoch`."
            )
        epoch, position = self._progress or (next_epoch, loaded_position or 0)
        return {"epoch": epoch, "samples": position, **copy.deepcopy(self._fingerprint)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration yield the rest of a checkpoint's epoch.

        Args:
            state: The result of `state_dict`. Its stream may have had another world size, batch size or `threads`.

        Raises:
            ArgumentError: If `state` is not a checkpoint, or is of other data, windows, seed or `shuffle`.
        """
        from geoload.training.checkpoint import check_checkpoint

        check_checkpoint(state, self._fingerprint, self.dataset.batch_source)
        self.set_epoch(state["epoch"])
        position = validate_int("samples", state["samples"], 0, len(self.dataset) - 1)
        self._resume_point.set_position(self._epoch_counter.iteration_count, state["epoch"], position)

    def __len__(self) -> int:
        """Return the number of batches that this rank yields in a full epoch."""
        return self._get_partition().count_steps()

    def __iter__(self) -> Iterator[Batch]:
        """Return an iterator over the next epoch. The epoch begins only when its first batch is requested."""
        install_interrupt_hook()
        token = self._epoch_counter.create_token()
        source = self.dataset.batch_source
        finisher = self._stages.create_finisher(source, self.policy)
        prefetcher = self._stages.create_prefetcher(source, finisher, self.batch_size, self.policy)
        return self._iterate_epoch(token, prefetcher.iter_batches, finisher)

    def __getstate__(self) -> dict[str, object]:
        """Return the state to pickle, after resolving the rank, since a spawned worker has no process group."""
        self._get_epoch_history()
        if get_spawning_popen() is not None:
            hint = "Define it at the top of a module, or iterate the TileStream itself, which needs no workers."
            check_picklable("collate_fn", self._stages.options.collate_fn, hint)
        return vars(self)

    def _iterate_epoch(
        self, token: int, read_batches: Callable[[StepSchedule], PrefetchedBatches], finisher: BatchFinisher
    ) -> Iterator[Batch]:
        """Yield the finished batches of the next epoch, and record the progress.

        Raises:
            ArgumentError: If peeks have put this rank in another epoch.
        """
        worker = get_worker_info()
        epoch = self._epoch_counter.next_epoch
        step_starts = self._get_step_starts(self._epoch_counter.iteration_count, epoch)
        # With several ranks, an iteration counts only once the loop requests a second batch. A worker cannot see that.
        is_counted = worker is not None or not self._may_be_peek(step_starts)
        epoch_offset = 0
        if is_counted:
            epoch = self._count_iteration(token)
            step_starts = self._get_step_starts(self._epoch_counter.iteration_count - 1, epoch)
        elif finisher.traits.is_random or (self.shuffle and len(step_starts) > 1):
            epoch_offset = self._get_epoch_history().record_peek()

        self._progress = (epoch, step_starts.start) if step_starts else None
        self._wait_timer = WaitTimer()
        clock = self.policy.clock
        schedule = self._create_schedule(epoch + epoch_offset, step_starts)
        prefetched_batches = read_batches(schedule)
        batches = finisher.finish_batches(prefetched_batches, schedule, self._stages.assembles_on_device)
        with self._free_cache_unless_finished(), closing(prefetched_batches), closing(batches):
            for step_start, batch in zip(schedule.step_starts, batches, strict=True):
                self._progress = None if step_start == step_starts[-1] else (epoch, step_start + step_starts.step)
                self._wait_timer.record_delivery(clock())
                yield export_batch(batch)
                if epoch_offset:
                    raise ArgumentError(
                        "Many consecutive iterations over this dataset ended after one batch, so this rank may be in "
                        "another epoch than the others. Call `stream.set_epoch(epoch)` before each iteration, or pass "
                        "`rank=0, world_size=1` to a stream that only one rank reads."
                    )
                if not is_counted:
                    is_counted = True
                    if self._epoch_counter.next_epoch == epoch:  # Otherwise `set_epoch` was called meanwhile.
                        self._count_iteration(token)
                self._wait_timer.record_request(clock())

    def _create_schedule(self, epoch: int, step_starts: range) -> StepSchedule:
        """Return the schedule of this process. `DataLoader` workers take the steps in rotation."""
        worker = get_worker_info()
        if worker:
            step_starts = step_starts[worker.id :: worker.num_workers]
        order = self.dataset.batch_source.get_sample_order(epoch) if self.shuffle else None
        return StepSchedule(epoch, self._get_partition(), step_starts, order)

    @contextmanager
    def _free_cache_unless_finished(self) -> Iterator[None]:
        """Return a context that frees the device's tile cache if it exits before the epoch's last batch."""
        try:
            yield
        finally:
            if self._progress is not None:
                self._stages.free_device_cache()

    def _get_partition(self) -> EpochPartition:
        """Return this rank's partition. The rank is resolved late, since the process group may not exist at first."""
        if self._rank_and_world_size is None and distributed.is_available() and distributed.is_initialized():
            self._rank_and_world_size = (distributed.get_rank(), distributed.get_world_size())
        rank, world_size = self._rank_and_world_size or (0, 1)
        return EpochPartition(len(self.dataset), self.batch_size, rank, world_size, self.drop_last, self._pad_last_step)

    def _get_epoch_history(self) -> EpochHistory:
        partition = self._get_partition()
        epochs = self.dataset.batch_source.epochs
        return epochs.get_history(partition.rank, partition.world_size, bool(self.shuffle), self.batch_size)

    def _get_step_starts(self, iteration_index: int, epoch: int) -> range:
        """Return the position in the epoch at which each step of an iteration starts."""
        return self._get_partition().get_step_starts(self._resume_point.get_position(iteration_index, epoch) or 0)

    def _may_be_peek(self, step_starts: range) -> bool:
        """Return whether an iteration that ends after one batch may be one that the other ranks do not make."""
        partition = self._get_partition()
        has_other_ranks = partition.world_size > 1
        if self._rank_and_world_size is None:  # A launcher sets this variable before the process group exists.
            has_other_ranks = os.environ.get("WORLD_SIZE", "1") != "1"
        # A loop that knows the length does not request a batch after the last one of an epoch.
        finishes_epoch = len(step_starts) <= 1 and partition.sample_count > partition.step_size
        return has_other_ranks and not finishes_epoch

    def _count_iteration(self, token: int) -> int:
        """Return the epoch of the iteration with `token`, and advance the epoch of this stream and of later ones."""
        epoch = self._epoch_counter.begin_iteration(token)
        worker = get_worker_info()
        if worker is None or worker.id == 0:
            self._get_epoch_history().set_next_epoch(epoch + 1)
        return epoch

    def _check_batches_are_feasible(self) -> None:
        """Check that an epoch has a batch, and that it fits in memory together with the next one.

        Raises:
            ArgumentError: If it does not.
        """
        partition = self._get_partition()
        if not partition.count_steps():
            raise ArgumentError(
                f"drop_last leaves no batch: the dataset has {partition.sample_count:,} samples, and one step takes "
                f"{partition.step_size:,}. Reduce `batch_size`, or keep the last batch."
            )
        sample_count = min(2 * self.batch_size, ceil_div(partition.sample_count, partition.world_size))
        sample_bytes = compute_sample_bytes(self.dataset.batch_source.get_specs())
        check_memory(sample_count, sample_bytes, f"batch_size={self.batch_size:,}", "Reduce `batch_size` or `size`.")

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        # The first batch does not need this module.
        from geoload.training.checkpoint import compute_checkpoint_fingerprint

        return compute_checkpoint_fingerprint(self.dataset.batch_source, self.shuffle)


def _validate_rank(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    """Return the rank and the world size, or None if both are left to `torch.distributed`.

    Raises:
        ArgumentError: If only one is provided, or either is out of range.
    """
    if (rank is None) != (world_size is None):
        raise ArgumentError(f"TileStream got rank={rank!r} and world_size={world_size!r}. Pass both or neither.")
    if world_size is None:
        return None
    world_size = validate_int("world_size", world_size)
    return validate_int("rank", rank, 0, world_size - 1), world_size
