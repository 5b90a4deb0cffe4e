"""Deriving the thread count, group size and queue length of a prefetcher from its memory budget."""

import sys
from typing import NamedTuple

from torch.utils.data import get_worker_info

from geoload.training.batch_source import SourceTraits
from geoload.training.policy import PrefetchPolicy
from geoload.utils.arithmetic import ceil_div
from geoload.utils.resources import count_usable_cores, read_free_address_space

_MAX_PENDING_GROUPS_PER_THREAD = 2


class PrefetchLimits(NamedTuple):
    """How a `BatchPrefetcher` divides one iteration into planning windows, batch groups and tasks."""

    thread_count: int
    steps_per_group: int
    max_steps_per_window: int  # This is a multiple of `steps_per_group`.
    tasks_per_group: int  # This is above 1 if fewer groups than threads fit in the budget.
    tasks_per_awaited_group: int  # This applies to the first and the last group, which the training loop waits for.
    max_pending_tasks: int


def compute_resident_limits(
    traits: SourceTraits, policy: PrefetchPolicy, batch_size: int, prefetch_bytes: int
) -> PrefetchLimits:
    """Return the limits for tiles that stay on the device.

    The host then only runs Python, for the same time whatever the size of a task, so one thread runs large tasks.
    """
    resident_policy = policy._replace(max_group_bytes=prefetch_bytes // 2, max_planning_window_bytes=sys.maxsize)
    return compute_prefetch_limits(traits, resident_policy, batch_size, 1, prefetch_bytes)


def compute_prefetch_limits(
    traits: SourceTraits, policy: PrefetchPolicy, batch_size: int, thread_count: int | None, prefetch_bytes: int
) -> PrefetchLimits:
    """Return limits under which the pending batches take at most `prefetch_bytes`, or one batch if that is more.

    `DataLoader` workers divide `prefetch_bytes` and the default `thread_count` among them.
    """
    worker = get_worker_info()
    worker_count = worker.num_workers if worker else 1
    address_space_bytes = read_free_address_space() * policy.max_address_space_fraction
    budget_bytes = int(min(prefetch_bytes // worker_count, address_space_bytes))

    extra_thread_count = 0
    if thread_count is None:
        thread_count = max(1, min(count_usable_cores(), policy.max_default_thread_count) // worker_count)
        if traits.has_request_latency:
            extra_thread_count = 1  # It uses the time in which the other threads wait for responses.

    batch_size = min(batch_size, traits.sample_count)
    batch_bytes = batch_size * traits.sample_bytes
    steps_per_group = 1
    if not worker and not traits.limits_lookahead:
        group_bytes = min(policy.max_group_bytes, budget_bytes // thread_count)
        steps_per_group = max(1, min(group_bytes // batch_bytes, policy.max_group_sample_count // batch_size))
    groups_per_window = 1
    if not traits.limits_lookahead:
        max_step_count = min(
            policy.max_planning_window_bytes // batch_bytes,
            policy.max_planning_window_plane_count // (batch_size * traits.plane_count),
        )
        groups_per_window = max(1, max_step_count // steps_per_group)

    groups_in_budget = budget_bytes // (steps_per_group * batch_bytes)
    pending_group_count = max(1, min(groups_in_budget, _MAX_PENDING_GROUPS_PER_THREAD * thread_count))
    max_tasks_per_group = max(1, min(thread_count, batch_bytes // policy.min_task_bytes))
    tasks_per_group = min(ceil_div(thread_count, pending_group_count), max_tasks_per_group, batch_size)
    return PrefetchLimits(
        thread_count=thread_count + extra_thread_count,
        steps_per_group=steps_per_group,
        max_steps_per_window=groups_per_window * steps_per_group,
        tasks_per_group=tasks_per_group,
        tasks_per_awaited_group=max_tasks_per_group,
        max_pending_tasks=pending_group_count * tasks_per_group,
    )
