"""HTTP requests to one dataset of a service.

This uses `http.client`, which reads a response directly into a reused buffer. urllib3 and httpx allocate and copy it.
"""

import http.client
import json
import ssl
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from pydantic import BaseModel, ValidationError

from geoload.backends.policy import get_backend_policy
from geoload.errors import ArgumentError, LayoutError, SourceError, TransientError
from geoload.filesystems.retry import Backoff, RetryPolicy, create_transient_error
from geoload.utils.process_local import ProcessLocal

VERSION_HEADER = "Geoload-Version"
CONTENT_VERSION_HEADER = "Geoload-Content-Version"  # Unlike the version, `chmod` and `chown` do not change it.

_CONNECT_TIMEOUT_SECONDS = 10
_TRANSIENT_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_MAX_ERROR_BODY_BYTES = 1 << 16
_PROXY_HINT = "Check any proxy between the client and the service."


class Connection:
    """A pool of keep-alive connections to the dataset at `url`.

    It follows no redirect and uses no proxy, so the token reaches only the host that the user named. The first response
    fixes the dataset's version, and a later response with other content raises `SourceError`.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        retry_seconds: float,
        version: str | None = None,
        content_version: str | None = None,
    ) -> None:
        self.url = url
        self.version = version
        self._content_version = content_version
        self._token = token
        self._retry_seconds = retry_seconds
        self._retry_policy = RetryPolicy(retry_seconds)
        if version is not None:
            self._retry_policy.confirm_host(url)
        self._idle_connections = ProcessLocal[list[http.client.HTTPConnection]](list)
        weakref.finalize(self, _close_connections, self._idle_connections)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.url, self._token, self._retry_seconds, self.version, self._content_version)

    def create_backoff(self) -> Backoff:
        """Return the retry state for one outage. Create it at the first failure."""
        return Backoff(self._retry_policy, self.url, "Check that `geoload serve` is running there.")

    def get_json[Model: BaseModel](self, model: type[Model], route: str = "", **query: object) -> Model:
        """Request `route` with the `query` parameters that are not None, retrying transient errors."""
        query_text = urlencode({name: value for name, value in query.items() if value is not None})
        target = f"{route}?{query_text}" if query_text else route
        backoff = None
        while True:
            try:
                with self._open_response("GET", target, None) as response:
                    return model.model_validate_json(response.read())
            except ValidationError as error:
                raise self._create_foreign_server_error() from error
            except TransientError as error:
                backoff = backoff or self.create_backoff()
                backoff.wait_before_retry(error)

    @contextmanager
    def post_json(self, route: str, body: dict[str, Any]) -> Iterator[Callable[[memoryview], None]]:
        """Send `body` once, and yield a function that fills a buffer with the next bytes of the response.

        The caller must read the entire response.
        """
        with self._open_response("POST", route, json.dumps(body).encode()) as response:
            yield partial(self._read_into, response)
            if response.read(1):
                raise LayoutError(
                    f"{self.url}: the response is longer than its header declares. {_PROXY_HINT}", path=self.url
                )

    def _read_into(self, response: http.client.HTTPResponse, buffer: memoryview) -> None:
        if response.length is not None and response.length < len(buffer):
            raise LayoutError(
                f"{self.url}: the response is shorter than its header declares. {_PROXY_HINT}", path=self.url
            )
        if len(buffer) and response.readinto(buffer) != len(buffer):
            raise TransientError(f"{self.url}: the response ended early.", path=self.url)

    @contextmanager
    def _open_response(self, method: str, route: str, body: bytes | None) -> Iterator[http.client.HTTPResponse]:
        """Yield a successful response. Its connection stays open only if the response was read to its end."""
        idle_connections = self._idle_connections.get_value()
        try:
            connection = idle_connections.pop()
        except IndexError:
            connection = self._create_connection()
        is_reusable = False
        try:
            with self._send_request(connection, method, route, body) as response:
                self._check_response(response)
                yield response
                is_reusable = response.isclosed()
        except ssl.SSLCertVerificationError as error:
            raise SourceError(
                f"{self.url}: its certificate failed verification ({error.verify_message}). To trust a private "
                "certificate authority, set SSL_CERT_FILE to its certificate file.",
                path=self.url,
            ) from error
        except (OSError, http.client.HTTPException) as error:
            raise TransientError(f"{self.url}: the request failed ({error}).", path=self.url) from error
        finally:
            if not is_reusable:
                connection.close()
            idle_connections.append(connection)

    def _create_connection(self) -> http.client.HTTPConnection:
        url_parts = urlsplit(self.url)
        connection_class = http.client.HTTPSConnection if url_parts.scheme == "https" else http.client.HTTPConnection
        return connection_class(url_parts.netloc, timeout=_CONNECT_TIMEOUT_SECONDS)

    def _send_request(
        self, connection: http.client.HTTPConnection, method: str, route: str, body: bytes | None
    ) -> http.client.HTTPResponse:
        headers = {"Content-Type": "application/json"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        target = quote(urlsplit(self.url).path, "/%") + route
        if connection.sock:
            with suppress(ConnectionError, ssl.SSLEOFError):  # The server closes idle connections.
                connection.request(method, target, body, headers)
                return connection.getresponse()
            connection.close()
        connection.connect()
        connection.sock.settimeout(get_backend_policy().read_timeout_seconds)
        connection.request(method, target, body, headers)
        return connection.getresponse()

    def _check_response(self, response: http.client.HTTPResponse) -> None:
        """Raise for an error status or a changed dataset, and record the versions of the first response."""
        self._retry_policy.confirm_host(self.url)
        version = response.getheader(VERSION_HEADER)
        content_version = response.getheader(CONTENT_VERSION_HEADER)
        has_same_content = content_version is not None and content_version == self._content_version
        if version and self.version not in (None, version) and not has_same_content:
            raise SourceError(f"{self.url}: the dataset changed after it was opened. Open it again.", path=self.url)
        if response.status != HTTPStatus.OK:
            message = f"{self.url}: the service responded with status {response.status}. {_read_error_detail(response)}"
            if response.status in _TRANSIENT_STATUSES:
                raise create_transient_error(message, response.status, response.headers, self.url)
            if response.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise SourceError(message, path=self.url)
            raise ArgumentError(message, path=self.url)
        if not version:
            raise self._create_foreign_server_error()
        if self.version is None:
            self.version = version
            self._content_version = content_version

    def _create_foreign_server_error(self) -> SourceError:
        return SourceError(f"{self.url}: the response is not that of a geoload dataset. Check the URL.", path=self.url)


def _close_connections(idle_connections: ProcessLocal[list[http.client.HTTPConnection]]) -> None:
    for connections in idle_connections.list_values():
        for connection in connections:
            connection.close()


def _read_error_detail(response: http.client.HTTPResponse) -> str:
    """Return the explanation in an error response, or a generic one if it has none."""
    if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
        return "Redirects are not followed, since they would send the token to another host. Use the final URL."
    try:
        return str(json.loads(response.read(_MAX_ERROR_BODY_BYTES))["detail"])
    except (ValueError, LookupError, TypeError):
        if response.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return f"{response.reason}."
        return "Check the URL and the service's log."
