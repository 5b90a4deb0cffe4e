"""The limits and clocks of a stream. They affect its speed and memory use, and never its batches."""

import time
from collections.abc import Callable
from typing import NamedTuple


class PrefetchPolicy(NamedTuple):
    """The limits of a `BatchPrefetcher`."""

    max_default_thread_count: int = 8  # Beyond this, memory bandwidth is the limit.
    max_address_space_fraction: float = 0.125  # This is a fraction of the free address space under `ulimit -v`.
    min_task_bytes: int = 4 << 20  # A batch is divided among threads only into slices of at least this size.
    max_group_bytes: int = 48 << 20
    max_group_sample_count: int = 4096
    max_planning_window_bytes: int = 2 << 30
    max_planning_window_plane_count: int = 1 << 17
    # The training loop may have to wait this long. Drawing crops is slow if it reads labels or decodes imagery.
    max_planning_seconds: float = 0.05
    clock: Callable[[], float] = time.perf_counter  # It measures the planning time.


class TransformPolicy(NamedTuple):
    """The limits of a `TransformRunner`, and its estimates of what worker processes cost."""

    max_default_worker_count: int = 16
    max_state_bytes: int = 4 << 20  # The state is hashed for each batch and each task.
    task_seconds: float = 0.04
    max_task_bytes: int = 32 << 20  # This counts the inputs and the results.
    request_seconds: float = 0.001
    copy_bytes_per_second: float = 5e9
    min_remaining_seconds: float = 0.5  # Workers are forked for each epoch, which a shorter one does not repay.
    timeout_seconds: float = 20  # A task may take this long, plus `timeout_task_multiple` times its expected time.
    timeout_task_multiple: float = 100
    clock: Callable[[], float] = time.perf_counter  # It measures the transform.


class TransformLimits(NamedTuple):
    """The resources that a stream gives to its transform."""

    thread_count: int | None
    prefetch_bytes: int  # This is the budget for the inputs and results of the batches that workers transform ahead.
    policy: TransformPolicy


class StreamPolicy(NamedTuple):
    """The settings of a `TileStream` that are not arguments. Tests replace `TileStream.policy`."""

    prefetch: PrefetchPolicy = PrefetchPolicy()
    transform: TransformPolicy = TransformPolicy()
    assembling_device_types: tuple[str, ...] = ("cuda",)  # These devices receive raw tiles, and run the Triton kernel.
    clock: Callable[[], float] = time.perf_counter  # It measures `wait_share`.
