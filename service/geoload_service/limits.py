"""The limits on the requests and memory of one worker process, and their enforcement."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from geoload_service.error_responses import RETRY_AFTER_HEADERS, create_error_response


@dataclass(frozen=True, kw_only=True)
class ServiceLimits:
    """The limits of one worker process. docs/reference/service.md lists the defaults."""

    max_request_body_bytes: int = 1 << 20
    max_response_bytes: int = 512 << 20
    max_bytes_in_flight: int = 2 << 30
    max_headroom_bytes: int = 256 << 20  # The most memory that one response must leave available to others.
    max_requests: int = 1024
    max_dataset_requests: int = 256  # Counts the requests that run on, or wait for, one dataset's threads.
    max_scales_per_page: int = 50_000  # Counts over all layers, dates and bands of a page of scenes.
    # A client must send its whole request body, or receive `min_progress_bytes` of a response, within this time.
    stall_timeout_seconds: float = 60
    min_progress_bytes: int = 2 << 20


DEFAULT_LIMITS = ServiceLimits()


def create_busy_error(cause: str) -> HTTPException:
    """Return a 503 error that tells the client to retry."""
    return HTTPException(503, f"The server is busy: {cause}. Try again.", RETRY_AFTER_HEADERS)


class InFlightCounters:
    """The number of requests that a worker is processing, and the memory reserved for their responses."""

    def __init__(self) -> None:
        self.request_count = 0  # Only the event loop changes it.
        self.reserved_bytes = 0
        self.lock = threading.Lock()  # Guards `reserved_bytes`.

    @contextmanager
    def track_request(self, limits: ServiceLimits) -> Iterator["MemoryReservation"]:
        """Count a request, and release its memory reservation when it ends."""
        self.request_count += 1
        reservation = MemoryReservation(self, limits)
        try:
            yield reservation
        finally:
            self.request_count -= 1
            reservation.shrink_to(0)


class MemoryReservation:
    """The part of `max_bytes_in_flight` that one request holds."""

    def __init__(self, counters: InFlightCounters, limits: ServiceLimits) -> None:
        self._counters = counters
        self._limits = limits
        self._reserved_bytes = 0

    def reserve_response(self, response_bytes: int, copy_count: int = 1) -> None:
        """Reserve memory for `copy_count` copies of a response, or raise a 413 or 503 error.

        A reservation must leave headroom for another of its size, so that large responses never starve small ones.
        """
        limits = self._limits
        if response_bytes > limits.max_response_bytes:
            raise HTTPException(
                413,
                f"The response would take {response_bytes:,} bytes, and the limit is {limits.max_response_bytes:,}. "
                "Request fewer or smaller windows.",
            )
        requested_bytes = response_bytes * copy_count
        headroom_bytes = min(requested_bytes, limits.max_headroom_bytes)
        with self._counters.lock:
            if self._counters.reserved_bytes + requested_bytes + headroom_bytes > limits.max_bytes_in_flight:
                raise create_busy_error("responses in flight fill its memory")
            self._counters.reserved_bytes += requested_bytes
            self._reserved_bytes += requested_bytes

    def shrink_to(self, retained_bytes: int) -> None:
        """Release all of the reservation that exceeds `retained_bytes`."""
        with self._counters.lock:
            released_bytes = max(self._reserved_bytes - retained_bytes, 0)
            self._counters.reserved_bytes -= released_bytes
            self._reserved_bytes -= released_bytes


class LimitMiddleware:
    """Limits the number and the bodies of requests under /datasets, and gives each a `MemoryReservation`."""

    def __init__(self, app: ASGIApp, counters: InFlightCounters, limits: ServiceLimits) -> None:
        self._app = app
        self._counters = counters
        self._limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith("/datasets"):
            await self._app(scope, receive, send)
            return
        error = self._check_admission(scope)
        if error is not None:
            response = create_error_response(error.status_code, error.detail, error.headers)
            await response(scope, receive, send)
            return
        with self._counters.track_request(self._limits) as reservation:
            scope["state"]["reservation"] = reservation
            await self._app(scope, self._limit_body(receive), send)

    def _check_admission(self, scope: Scope) -> HTTPException | None:
        """Return the error for a request that can be rejected from its headers alone."""
        if int(Headers(scope=scope).get("content-length", 0)) > self._limits.max_request_body_bytes:
            return self._create_body_size_error()
        if self._counters.request_count >= self._limits.max_requests:
            return create_busy_error(f"it has {self._limits.max_requests:,} requests in flight")
        return None

    def _limit_body(self, receive: Receive) -> Receive:
        """Wrap `receive` so that it raises a 408 error for a slow body and a 413 error for a large one."""
        timeout_seconds = self._limits.stall_timeout_seconds
        deadline = asyncio.get_running_loop().time() + timeout_seconds
        received_bytes = 0

        async def receive_within_limits() -> Message:
            nonlocal received_bytes
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The request body did not arrive within {timeout_seconds:g} s.") from None
            received_bytes += len(message.get("body", b""))
            if received_bytes > self._limits.max_request_body_bytes:
                raise self._create_body_size_error()
            return message

        return receive_within_limits

    def _create_body_size_error(self) -> HTTPException:
        max_bytes = self._limits.max_request_body_bytes
        return HTTPException(413, f"The request body is larger than {max_bytes:,} bytes. Split the request.")
