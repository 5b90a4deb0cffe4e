"""Filling the batches of an epoch on threads, ahead of the training loop.

A call that plans or fills samples has the same Python overhead for few samples as for many. So small batches are
filled together as a batch group, and the groups of a planning window share one plan.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from geoload.batching.batch_plan import BatchPlan
from geoload.errors import GeoloadError, TransientError
from geoload.executors.threads import map_in_threads
from geoload.sampling.partition import EpochPartition
from geoload.training.batch_output import BatchOutput
from geoload.training.batch_source import BatchSource, SampleOrder
from geoload.training.batches import Batch
from geoload.training.policy import PrefetchPolicy
from geoload.training.prefetch_limits import PrefetchLimits
from geoload.utils.types import IntArray

_PLANNING_WINDOW_GROWTH = 3  # A planning window has one step more than this many times the steps before it.

type PrefetchedBatches = Generator[tuple[Batch, IntArray]]  # Each batch comes with the indices of its samples.


class StepSchedule(NamedTuple):
    """The steps of an epoch that this process reads."""

    epoch: int
    partition: EpochPartition
    step_starts: range
    order: SampleOrder | None  # It is None without shuffling.


@dataclass(slots=True)
class _PlanningWindow:
    """Consecutive batches that may be planned together."""

    epoch: int
    sample_indices: IntArray
    batch_sizes: list[int]
    plan: BatchPlan | None = None  # While this is None, each fill task plans its rows separately.


@dataclass(slots=True)
class _BatchGroup:
    """Consecutive batches of one planning window that share their tensors."""

    tensors: Batch
    planning_window: _PlanningWindow
    first_row: int  # This is a row of the planning window.
    row_count: int
    batch_sizes: list[int]
    has_failed: bool = False


class _FillTask(NamedTuple):
    group: _BatchGroup
    rows: slice  # These are rows of the group.


class BatchPrefetcher:
    """Reads the batches of one iteration on threads."""

    def __init__(
        self, source: BatchSource, output: BatchOutput, limits: PrefetchLimits, policy: PrefetchPolicy
    ) -> None:
        self._source = source
        self._output = output
        self._limits = limits
        self._policy = policy
        self._planning_seconds_per_sample = math.inf  # This is measured on the latest plan.

    def iter_batches(self, schedule: StepSchedule) -> PrefetchedBatches:
        """Yield the batch of each step of `schedule`, in order. Closing the generator ends the threads."""
        tasks = self._iter_tasks(schedule)
        results = map_in_threads(self._run_task, tasks, self._limits.thread_count, self._limits.max_pending_tasks)
        with closing(results):
            for group in results:
                if group is not None:
                    yield from self._iter_group_batches(group)

    def _iter_group_batches(self, group: _BatchGroup) -> PrefetchedBatches:
        window = group.planning_window
        for start, stop in pairwise(accumulate(group.batch_sizes, initial=0)):
            rows = slice(start, stop)
            sample_indices = window.sample_indices[group.first_row + start : group.first_row + stop]
            if group.has_failed:  # Reading each batch again delivers those before the one that fails.
                with self._output.open_rows(group.tensors, rows) as arrays:
                    self._source.plan_batch(sample_indices, window.epoch).read_into(slice(0, stop - start), arrays)
            yield self._output.take_rows(group.tensors, rows), sample_indices

    def _run_task(self, task: _FillTask | _PlanningWindow) -> _BatchGroup | None:
        """Fill some rows of a group, or plan a window. Return the group if these are its last rows.

        Results are consumed in the order of the tasks, so the group's earlier rows are complete by then.
        """
        if isinstance(task, _PlanningWindow):
            self._plan_ahead(task)
            return None
        group, rows = task
        window = group.planning_window
        plan_rows = slice(group.first_row + rows.start, group.first_row + rows.stop)
        try:
            plan = window.plan
            if plan is None:
                plan = self._create_plan(window.sample_indices[plan_rows], window.epoch, prefetch_tiles=False)
                plan_rows = slice(0, rows.stop - rows.start)
            with self._output.open_rows(group.tensors, rows) as arrays:
                plan.read_into(plan_rows, arrays)
        except GeoloadError as error:
            if len(group.batch_sizes) == 1 or isinstance(error, TransientError):
                raise
            group.has_failed = True
        return group if rows.stop == group.row_count else None

    def _plan_ahead(self, window: _PlanningWindow) -> None:
        """Set the plan of a later window, unless that is expected to take too long."""
        if len(window.sample_indices) * self._planning_seconds_per_sample >= self._policy.max_planning_seconds:
            return
        try:
            window.plan = self._create_plan(window.sample_indices, window.epoch, prefetch_tiles=True)
        except TransientError:
            raise
        except GeoloadError:
            pass  # The batch that causes the error raises it again when it is filled.

    def _create_plan(self, sample_indices: IntArray, epoch: int, prefetch_tiles: bool) -> BatchPlan:
        start_time = self._policy.clock()
        plan = self._source.plan_batch(sample_indices, epoch, prefetch_tiles=prefetch_tiles)
        self._planning_seconds_per_sample = (self._policy.clock() - start_time) / len(sample_indices)
        return plan

    def _iter_tasks(self, schedule: StepSchedule) -> Iterator[_FillTask | _PlanningWindow]:
        """Yield the fill tasks of each group. The first group of a window is followed by the next window, to plan."""
        limits = self._limits
        is_first_group = True
        for window, next_window in pairwise(chain(self._iter_planning_windows(schedule), [None])):
            assert window is not None
            for group in self._iter_groups(window):
                is_last_group = next_window is None and group.first_row + group.row_count == len(window.sample_indices)
                is_awaited = is_first_group or is_last_group
                task_count = limits.tasks_per_awaited_group if is_awaited else limits.tasks_per_group
                task_count = min(task_count, group.row_count)
                for index in range(task_count):
                    start = index * group.row_count // task_count
                    stop = (index + 1) * group.row_count // task_count
                    yield _FillTask(group, slice(start, stop))
                is_first_group = False
                if group.first_row == 0 and next_window and len(next_window.batch_sizes) > limits.steps_per_group:
                    yield next_window

    def _iter_planning_windows(self, schedule: StepSchedule) -> Iterator[_PlanningWindow]:
        """Yield windows that grow from a single step, so that the first batch waits for no other."""
        first_step = 0
        while first_step < len(schedule.step_starts):
            step_count = min(self._limits.max_steps_per_window, _PLANNING_WINDOW_GROWTH * first_step + 1)
            step_starts = schedule.step_starts[first_step : first_step + step_count]
            positions, batch_sizes = schedule.partition.get_positions(step_starts)
            sample_indices = positions if schedule.order is None else schedule.order.get_indices(positions)
            yield _PlanningWindow(schedule.epoch, sample_indices, batch_sizes)
            first_step += step_count

    def _iter_groups(self, window: _PlanningWindow) -> Iterator[_BatchGroup]:
        """Yield the groups of a window, allocating the tensors of each only when it is requested."""
        steps_per_group = self._limits.steps_per_group
        first_row = 0
        for first_step in range(0, len(window.batch_sizes), steps_per_group):
            batch_sizes = window.batch_sizes[first_step : first_step + steps_per_group]
            row_count = sum(batch_sizes)
            yield _BatchGroup(self._output.allocate_batch(row_count), window, first_row, row_count, batch_sizes)
            first_row += row_count
