"""Sending of a response body from threads, directly on the client's socket.

ASGI has no interface for this, so this module, and no other, uses internals of uvicorn:

- The `send` callable is a bound method of the request's `RequestResponseCycle`.
- The cycle's `transport` is the connection's asyncio transport.
- The cycle's `expected_content_length` counts the body bytes that remain to be sent.

With the client and the server on the same two cores, it doubles the streaming rate of whole tiles, which are then not
copied, and raises that of random crops by 40%.
"""

import asyncio
import os
import socket
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import chain
from typing import Any, Final

import numpy as np
from starlette.types import ASGIApp, Receive, Scope, Send

from geoload.backends.raw_windows import BodyChunk, FileChunk
from geoload.backends.service.wire import copy_chunks
from geoload.filesystems.sendfile import SEND_TIMEOUT_MS
from geoload_service.limits import DEFAULT_LIMITS, ServiceLimits

# uvicorn's other HTTP implementations count body bytes in their parser, where the count cannot be corrected.
UVICORN_HTTP_IMPLEMENTATION: Final = "httptools"
_SCOPE_KEY = "geoload.direct_socket"
_TIME_SLICE_BYTES = 64 << 20  # A thread becomes available to other responses after it has sent this much.


class DirectSocketMiddleware:
    """Adds a `DirectSocket` to each request's scope, if the server is uvicorn on Linux.

    It must be the outermost layer, because other middleware wraps `send`.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        cycle = getattr(send, "__self__", None)
        if sys.platform == "linux" and hasattr(cycle, "expected_content_length"):
            scope[_SCOPE_KEY] = DirectSocket(cycle)
        await self._app(scope, receive, send)


def get_direct_socket(scope: Scope) -> "DirectSocket | None":
    """Return the request's `DirectSocket`, or None if its response must be sent through ASGI."""
    return scope.get(_SCOPE_KEY)


class DirectSocket:
    """The connection of one request. Its methods raise `ConnectionError` if the client has disconnected."""

    def __init__(self, cycle: Any) -> None:
        self._cycle = cycle
        self._transport = cycle.transport
        self.sent_bytes = 0
        self.was_aborted = False

    async def send_body(
        self, chunks: Iterator[BodyChunk], length: int, executor: Executor, limits: ServiceLimits = DEFAULT_LIMITS
    ) -> bool:
        """Send a body of `length` bytes. Return False, with nothing sent, if no file descriptor is available.

        A thread blocks on a slow client only briefly. Longer waits happen on the event loop, and raise `TimeoutError`
        if the client stalls.
        """
        self.check_open()
        try:
            # The event loop may close its descriptor while a thread sends, and reuse the number for another client.
            connection = socket.socket(fileno=os.dup(self._transport.get_extra_info("socket").fileno()))
        except OSError:
            return False
        sender = _BodySender(chunks, length, connection)
        loop = asyncio.get_running_loop()
        future: Future[None] | None = None
        try:
            progress_target_bytes = 0
            deadline = 0.0
            while sender.sent_bytes < length:
                if sender.sent_bytes >= progress_target_bytes:
                    progress_target_bytes = sender.sent_bytes + limits.min_progress_bytes
                    deadline = loop.time() + limits.stall_timeout_seconds
                if future or self._has_buffered_bytes():
                    async with asyncio.timeout_at(deadline):
                        await _wait_until_writable(connection)
                    self.check_open()
                if not self._has_buffered_bytes():
                    future = executor.submit(sender.send_time_slice)
                    await asyncio.wrap_future(future)
            self._cycle.expected_content_length -= length
            return True
        finally:
            self.sent_bytes = sender.sent_bytes
            if future:
                future.add_done_callback(lambda _: sender.close())  # The thread may still be sending.
            else:
                sender.close()
            del future  # Its exception's traceback refers to this frame, and that cycle would keep the body in memory.

    async def abort_connection(self) -> None:
        """Close the connection without completing the response."""
        self.was_aborted = True
        self._transport.abort()
        await asyncio.sleep(0)  # Lets uvicorn observe the lost connection before the response ends.

    def check_open(self) -> None:
        """Raise `ConnectionResetError` if the connection is closed."""
        if self._transport.is_closing():
            raise ConnectionResetError

    def _has_buffered_bytes(self) -> bool:
        """Return whether the transport holds bytes, such as the headers, that must be sent before the body."""
        return bool(self._transport.get_write_buffer_size())


class _BodySender:
    """The state of a partly sent body. It owns `connection`."""

    def __init__(self, chunks: Iterator[BodyChunk], length: int, connection: socket.socket) -> None:
        self._chunks = chunks
        self._length = length
        self._connection = connection
        self._pending: FileChunk | memoryview | None = None  # The unsent remainder of the current chunk.
        self.sent_bytes = 0
        connection.settimeout(SEND_TIMEOUT_MS / 1000)

    def send_time_slice(self) -> None:
        """Send until the body ends, the socket blocks, or `_TIME_SLICE_BYTES` have been sent."""
        end_offset = min(self.sent_bytes + _TIME_SLICE_BYTES, self._length)
        with suppress(TimeoutError):
            while self.sent_bytes < end_offset:
                pending = self._pending
                if not pending:
                    chunk = next(self._chunks)
                    self._pending = chunk if isinstance(chunk, FileChunk) else chunk.view(np.uint8).data
                elif isinstance(pending, memoryview):
                    byte_count = self._connection.send(pending)
                    self._pending = pending[byte_count:]
                    self.sent_bytes += byte_count
                else:
                    self.sent_bytes += pending.send_to_socket(self._connection.fileno())
                    if pending.has_failed:  # Copying the remainder either succeeds or raises the specific error.
                        self._pending = None
                        self._chunks = chain(copy_chunks([pending]), self._chunks)
                    elif pending:  # The socket is full.
                        return

    def close(self) -> None:
        """Close the socket and drop the body, since a traceback may keep this object after its memory is released."""
        self._connection.close()
        self._chunks = iter(())
        self._pending = None


async def _wait_until_writable(connection: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    is_writable = asyncio.Event()
    loop.add_writer(connection.fileno(), is_writable.set)
    try:
        await is_writable.wait()
    finally:
        loop.remove_writer(connection.fileno())
