"""Sending of large responses without blocking the event loop."""

import asyncio
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from typing import override

import numpy as np
from fastapi.responses import Response
from starlette.types import Receive, Scope, Send

from geoload.backends.raw_windows import BodyChunk
from geoload.backends.service.wire import copy_chunks
from geoload_service.direct_socket import DirectSocket, get_direct_socket
from geoload_service.limits import ServiceLimits

BINARY_MEDIA_TYPE = "application/octet-stream"
_send_lock_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = weakref.WeakKeyDictionary()


class ChunkedResponse(Response):
    """A response whose body is produced and sent chunk by chunk.

    Pass `executor` if producing the chunks takes CPU time. If `length` is known too, its threads also send them,
    through the request's `DirectSocket`.
    """

    def __init__(
        self,
        chunks: Iterator[BodyChunk],
        length: int | None,
        limits: ServiceLimits,
        executor: Executor | None = None,
        media_type: str = BINARY_MEDIA_TYPE,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._chunks = chunks
        self._length = length
        self._limits = limits
        self._executor = executor
        self.status_code = 200
        self.media_type = media_type
        self.background = None
        all_headers = dict(headers or {})
        if length is not None:
            all_headers["Content-Length"] = str(length)
        self.init_headers(all_headers)

    @override
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        direct_socket = get_direct_socket(scope)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            is_sent = False
            if direct_socket and self._executor and self._length:
                is_sent = await direct_socket.send_body(self._chunks, self._length, self._executor, self._limits)
            if not is_sent:
                await self._send_interleaved(send, direct_socket)
            await send({"type": "http.response.body"})
        except (ConnectionError, TimeoutError):
            if not direct_socket:
                raise
            await direct_socket.abort_connection()

    async def _send_interleaved(self, send: Send, direct_socket: DirectSocket | None) -> None:
        """Send the body through ASGI, interleaved with other responses.

        Each iteration of the event loop sends one chunk of one response, so a small request waits for one chunk.
        """
        loop = asyncio.get_running_loop()
        chunks = copy_chunks(self._chunks)
        send_lock = _send_lock_by_loop.setdefault(loop, asyncio.Lock())
        while True:
            # An empty message returns once the write buffer has drained, so `send` never blocks under the lock.
            async with asyncio.timeout(self._limits.stall_timeout_seconds):
                await send({"type": "http.response.body", "more_body": True})
            if self._executor:
                chunk = await loop.run_in_executor(self._executor, next, chunks, None)
            else:
                chunk = next(chunks, None)
            if chunk is None:
                return
            async with send_lock:
                if direct_socket:
                    direct_socket.check_open()  # uvicorn would accept the remaining chunks and discard them.
                await send({"type": "http.response.body", "body": chunk.view(np.uint8).data, "more_body": True})
                await asyncio.sleep(0)
