"""Parallel maps on threads, with a bounded number of pending tasks and cooperative cancellation."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import partial

from geoload.executors.thread_context import get_inherited_values, set_inherited_values
from geoload.executors.thread_pool import Task, ThreadPool, is_exiting
from geoload.utils.resources import count_usable_cores

_DEFAULT_PENDING_PER_THREAD = 4
_CANCELLATION_POLL_SECONDS = 0.1
# One event for the pool of the current thread and for each pool around it. Closing a pool sets its event.
_cancellation_events: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancellation_events", default=())


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None, max_pending: int = 0
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item, in order. Closing the generator cancels the tasks and joins the threads.

    `thread_count` defaults to the usable cores. At most `max_pending` items are submitted beyond the one that the
    caller waits for, and 0 means four for each thread.
    """
    thread_count = thread_count or count_usable_cores()
    max_pending = max_pending or _DEFAULT_PENDING_PER_THREAD * thread_count
    pending_tasks: deque[Task[Result]] = deque()
    is_closed = threading.Event()
    inherited_values = get_inherited_values()
    inherited_values[_cancellation_events] = (*_cancellation_events.get(), is_closed)
    pool = ThreadPool(thread_count, partial(set_inherited_values, inherited_values), is_closed)
    try:
        for item in items:
            pending_tasks.append(pool.submit_task(partial(function, item)))
            if len(pending_tasks) > max_pending:
                yield pending_tasks.popleft().wait_for_result()
        while pending_tasks:
            yield pending_tasks.popleft().wait_for_result()
    finally:
        pool.close()


def map_one_ahead[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
    """Yield `function(item)` for each item, while one thread computes the next result.

    `items` is iterated on the caller's thread. If it raises, the earlier results are yielded first.
    """
    errors: list[Exception] = []

    def iter_until_error() -> Iterator[Item]:
        try:
            yield from items
        except Exception as error:
            errors.append(error)

    yield from map_in_threads(function, iter_until_error(), thread_count=1, max_pending=1)
    if errors:
        raise errors.pop()


def run_in_threads[Item](
    function: Callable[[Item], object], items: Iterable[Item], thread_count: int | None = None, max_pending: int = 0
) -> None:
    """Run `map_in_threads` to completion, and discard the results."""
    for _ in map_in_threads(function, items, thread_count, max_pending):
        pass


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if no caller waits for this thread's result any longer, as after Ctrl-C."""
    if any(event.is_set() for event in _cancellation_events.get()) or is_exiting.is_set():
        raise CancelledError


def sleep_unless_cancelled(seconds: float) -> None:
    """Sleep for `seconds`, but raise `CancelledError` soon after this thread's task is cancelled."""
    deadline = time.monotonic() + seconds
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        raise_if_cancelled()
        time.sleep(min(remaining_seconds, _CANCELLATION_POLL_SECONDS))
