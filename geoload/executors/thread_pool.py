"""A thread pool whose caller may be interrupted at any point.

`ThreadPoolExecutor`, `Future` and `Thread.start` take locks in Python code on the caller's thread. A Ctrl-C there can
leave a lock held, and the shutdown then deadlocks. Here the caller uses only `SimpleQueue`, whose calls are atomic.
"""

import _thread
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from queue import SimpleQueue
from typing import Any

is_exiting = threading.Event()
_open_pools: set["ThreadPool"] = set()


class Task[Result]:
    """One call of a function, on another thread."""

    def __init__(self, function: Callable[[], Result]) -> None:
        self._function: Callable[[], Result] | None = function
        self._outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run(self) -> None:
        function = self._function
        self._function = None  # Its arguments may be large, and the task may wait long for its caller.
        assert function
        try:
            self._outcome.put((function(), None))
        except BaseException as error:
            self._outcome.put((None, error))

    def wait_for_result(self) -> Result:
        """Return the function's result or raise its exception. This may be called once."""
        result: Result
        result, error = self._outcome.get()
        if error is None:
            return result
        try:
            raise error
        finally:
            del error  # The traceback refers to this frame, which would make a reference cycle.


class ThreadPool:
    """Runs tasks in order on at most `max_threads` threads, each of which first calls `initializer`."""

    def __init__(self, max_threads: int, initializer: Callable[[], object], is_closed: threading.Event) -> None:
        self._max_threads = max_threads
        self._initializer = initializer
        self._is_closed = is_closed
        self._tasks: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self._idle_tokens: SimpleQueue[None] = SimpleQueue()  # A thread adds one for each task that it finishes.
        self._threads: list[threading.Thread] = []
        _open_pools.add(self)

    def submit_task[Result](self, function: Callable[[], Result]) -> Task[Result]:
        task = Task(function)
        self._tasks.put(task)
        if is_exiting.is_set():  # The threads may have ended already.
            raise CancelledError
        if not self._idle_tokens.empty():
            self._idle_tokens.get()
        elif len(self._threads) < self._max_threads:
            self._start_thread()
        return task

    def close(self) -> None:
        """Discard the tasks that have not started, and wait for the others."""
        try:
            self._is_closed.set()
        finally:
            self._tasks.put(None)
        _open_pools.discard(self)
        for thread in self._threads:
            thread.join()

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._run_tasks, name=f"geoload_{len(self._threads)}", daemon=False)
        start_task = Task(thread.start)
        _thread.start_new_thread(start_task.run, ())
        start_task.wait_for_result()
        self._threads.append(thread)

    def _run_tasks(self) -> None:
        self._initializer()
        while (task := self._tasks.get()) is not None and not self._is_closed.is_set():
            task.run()
            del task
            self._idle_tokens.put(None)
        self._tasks.put(None)  # This ends the next thread.


def _end_open_pools() -> None:
    is_exiting.set()
    for pool in _open_pools.copy():
        pool._tasks.put(None)


threading._register_atexit(_end_open_pools)  # type: ignore[attr-defined]  # `atexit` runs after threads are joined.
