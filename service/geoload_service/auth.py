"""Authentication of requests by bearer token, or by `Host` header if the server has no token."""

import ipaddress
import secrets

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from geoload_service.error_responses import create_error_response

# The pages and their assets hold no data. Every other path requires the token, whether or not it is a route.
_PUBLIC_PATHS = ("/", "/healthz", "/docs", "/openapi.json")
_PUBLIC_PATH_PREFIXES = ("/static/", "/swagger/")


class AuthMiddleware:
    """Rejects an unauthorized request before its body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        error_response = _check_host(request) if self._token is None else _check_token(request, self._token)
        if error_response is None:
            await self._app(scope, receive, send)
        else:
            await error_response(scope, receive, send)


def _check_token(request: HTTPConnection, token: str) -> Response | None:
    """Return a 401 response unless the path is public or the request carries `token`."""
    path = request.scope["path"]
    if path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PATH_PREFIXES):
        return None
    scheme, _, provided_token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and secrets.compare_digest(provided_token.strip().encode(), token.encode()):
        return None
    message = "The token is missing or wrong. Set GEOLOAD_TOKEN to the server's token."
    return create_error_response(401, message, {"WWW-Authenticate": "Bearer"})


def _check_host(request: HTTPConnection) -> Response | None:
    """Return a 403 response unless the `Host` header is a loopback address.

    This prevents DNS rebinding, where a web page reads the imagery by resolving its own host name to loopback.
    """
    if _is_loopback_host(request.headers.get("host", "")):
        return None
    message = "Without GEOLOAD_TOKEN the service accepts only the host name localhost. Use that name, or set a token."
    return create_error_response(403, message)


def _is_loopback_host(host_header: str) -> bool:
    host_name, colon, port = host_header.rpartition(":")
    if not (colon and port.isdecimal()):
        host_name = host_header
    try:
        return host_name.lower() == "localhost" or ipaddress.ip_address(host_name.strip("[]")).is_loopback
    except ValueError:
        return False
