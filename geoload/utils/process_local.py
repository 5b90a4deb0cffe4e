"""State that must not pass to another process, such as sockets, locks and thread pools."""

import os
from collections.abc import Callable
from typing import Any


class ProcessLocal[Value]:
    """Holds one value for each process, as `threading.local` does for threads. `factory` creates it on first use.

    A forked child or an unpickled copy starts without a value. The child keeps its parent's value alive and unused,
    because a finalizer could close a connection that the parent still needs.
    """

    def __init__(self, factory: Callable[[], Value]) -> None:
        self._factory = factory
        self._value_by_pid: dict[int, Value] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLocal, (self._factory,)

    def get_value(self) -> Value:
        """Return this process's value. Threads that race on first use may each call `factory`, and get one result."""
        pid = os.getpid()
        try:
            return self._value_by_pid[pid]
        except KeyError:
            pass
        return self._value_by_pid.setdefault(pid, self._factory())

    def list_values(self) -> list[Value]:
        """Return this process's value and those inherited from its ancestors, without creating one."""
        return list(self._value_by_pid.values())
