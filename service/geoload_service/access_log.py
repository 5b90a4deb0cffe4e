"""The outermost middleware of the app, which adds response headers, records metrics and writes the access log."""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from geoload.errors import GeoloadError
from geoload_service.direct_socket import get_direct_socket
from geoload_service.limits import InFlightCounters
from geoload_service.logs import log
from geoload_service.metrics import Metrics

_ABORTED_STATUS = 499  # nginx logs this status for a response that was not sent completely.
_MAX_LOGGED_PATH_LENGTH = 500


@dataclass(slots=True)
class _ResponseSummary:
    """What has been sent for a request so far."""

    status: int = 0
    sent_bytes: int = 0


class AccessLogMiddleware:
    """Counts and logs each request, and handles a HEAD as a GET whose body the server omits.

    It creates `request.state`, where inner layers may set:

    - `headers`, which are added to any response;
    - `cache_headers`, which are added only to a 200 or 304;
    - `dataset_name`, which labels the metrics;
    - `error_message`, which is logged.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics, counters: InFlightCounters) -> None:
        self._app = app
        self._metrics = metrics
        self._counters = counters

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state: dict[str, Any] = {"headers": {"X-Content-Type-Options": "nosniff"}, "cache_headers": {}}
        is_head = scope["method"] == "HEAD"
        inner_scope = {**scope, "state": state, "method": "GET" if is_head else scope["method"]}
        start_time = time.monotonic()
        summary = _ResponseSummary()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                summary.status = message["status"]
                message = _add_headers(message, state)
                self._metrics.record_in_flight(self._counters)
            summary.sent_bytes += len(message.get("body", b""))
            await send(message)

        try:
            await self._app(inner_scope, receive, send_and_record)
        except (TimeoutError, asyncio.CancelledError):  # The client stalled, or the server is shutting down.
            summary.status = _ABORTED_STATUS
        except Exception as error:
            # Starlette wraps an error that is raised after the response has started.
            cause = error.__cause__ if isinstance(error.__cause__, GeoloadError) else error
            summary.status = 500
            state["error_message"] = f"{type(cause).__name__}: {cause}"
            if not isinstance(error.__cause__ or error, GeoloadError):
                raise
        finally:
            direct_socket = get_direct_socket(scope)
            if direct_socket:
                summary.sent_bytes += direct_socket.sent_bytes
                if direct_socket.was_aborted and not is_head:
                    summary.status = _ABORTED_STATUS
            route_name = getattr(inner_scope.get("route"), "name", "")
            seconds = time.monotonic() - start_time
            dataset_name = state.get("dataset_name", "")
            self._metrics.record_request(route_name, dataset_name, summary.status, seconds, summary.sent_bytes)
            self._metrics.record_in_flight(self._counters)
            _log_request(scope, route_name, summary, seconds, state.get("error_message"))


def _add_headers(start_message: Message, state: dict[str, Any]) -> Message:
    """Return a copy of an `http.response.start` message that has the headers of `state`."""
    headers = state["headers"]
    if start_message["status"] in (200, 304):
        headers = headers | state["cache_headers"]
    encoded_headers = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    return {**start_message, "headers": [*start_message["headers"], *encoded_headers]}


def _log_request(
    scope: Scope, route_name: str, summary: _ResponseSummary, seconds: float, error_message: str | None
) -> None:
    """Log one line for a request, unless it is a health check without an error."""
    client_host, _ = scope.get("client") or ("", 0)
    fields = {
        "client": client_host,
        "method": scope["method"],
        "path": scope["path"][:_MAX_LOGGED_PATH_LENGTH],  # The query is omitted, in case a user put a token in it.
        "status": summary.status,
        "bytes": summary.sent_bytes,
        "ms": round(1000 * seconds, 1),
    }
    if error_message is not None:
        log.error(fields | {"fault": error_message})
    elif route_name != "health":
        log.log(logging.WARNING if summary.status == 503 else logging.INFO, fields)
