"""Delivery of a Ctrl-C that arrives while the main thread runs a finalizer.

Python discards an exception that is raised in a weakref callback, in `__del__` or while it closes an abandoned
generator. A training loop runs such code for each batch that it releases and for each thread pool that ends.
"""

import _thread
import sys
import threading
from collections.abc import Callable


class _PendingInterrupt:
    """Signals SIGINT when it is deallocated. No bytecode runs in that call, so the signal is handled after it."""

    __del__ = staticmethod(_thread.interrupt_main)


class _UnraisableHook:
    """Repeats a discarded `KeyboardInterrupt`, and passes every other exception to the previous hook."""

    def __init__(self, previous_hook: Callable[["sys.UnraisableHookArgs"], object]) -> None:
        self._previous_hook = previous_hook

    def __call__(self, unraisable: "sys.UnraisableHookArgs") -> object:
        if unraisable.exc_type is KeyboardInterrupt and threading.current_thread() is threading.main_thread():
            # A signal sent from this frame would be handled in it, and discarded again. The interpreter deallocates
            # the return value after the frame has ended.
            return _PendingInterrupt()
        return self._previous_hook(unraisable)


def install_interrupt_hook() -> None:
    """Make a `KeyboardInterrupt` that a finalizer discards reach the code that runs after the finalizer."""
    if not isinstance(sys.unraisablehook, _UnraisableHook):
        sys.unraisablehook = _UnraisableHook(sys.unraisablehook)
