"""The translation of exceptions into HTTP error responses."""

import re
from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from geoload.errors import ArgumentError, GeoloadError, LayoutError, TransientError

RETRY_AFTER_HEADERS = {"Retry-After": "1"}
_MAX_DETAIL_LENGTH = 2000
_MAX_REDACTED_LENGTH = 10 * _MAX_DETAIL_LENGTH  # Bounds the time that `_DIRECTORY_PATTERN` takes.
_MAX_VALIDATION_ERROR_COUNT = 10
# A directory name may contain any character, so the match runs from the start of the first path to the last slash.
_DIRECTORY_PATTERN = re.compile(r"(?<![\w.*})/])(\w+:/)?/(?=\S)(.*(?<!\*)/)?", re.DOTALL)
_DESCRIPTION_BY_STATUS = {
    400: "A band, layer, split or query parameter is unknown.",
    401: "The token is missing or wrong.",
    403: "The server has no token, and was not addressed as localhost.",
    404: "There is no such dataset, scene or tile.",
    408: "The request body timed out.",
    409: "The dataset's version is not the one in the `Geoload-Version` header.",
    413: "The request or its response exceeds a limit.",
    422: "An argument is malformed.",
    500: "One of the server's files is corrupt or has changed, or its cache cannot be written.",
    503: "Too much work is in flight. Retry after `Retry-After` seconds.",
}


# The class name is the name of the OpenAPI schema, which clients are generated from.
class Fault(BaseModel):
    """The body of an error response."""

    detail: str = Field(examples=["Layer 'image' has no band 'B13'. Did you mean 'B12'?"])


OPENAPI_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Fault, "description": description} for status, description in _DESCRIPTION_BY_STATUS.items()
}


def redact_directories(text: str, path: str | None = None) -> str:
    """Return `text` with each path or URL reduced to its last component.

    The directory of `path` is removed literally, which preserves the text around it. Other paths, which occur in notes
    and in GDAL's messages, are matched by pattern.
    """
    directory = (path or "").rstrip("/").rpartition("/")[0]
    if directory:
        text = text.replace(f"{directory}/", "")
    return _DIRECTORY_PATTERN.sub("", text)


def create_error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """Return a JSON response whose `detail` is `message`, truncated and without lone surrogates."""
    detail = message[:_MAX_DETAIL_LENGTH].encode(errors="replace").decode()
    return JSONResponse({"detail": detail}, status, headers)


async def handle_geoload_error(request: Request, error: Exception) -> JSONResponse:
    """Return the response for a `GeoloadError`. Its class selects the status, and only the log gets its full path."""
    assert isinstance(error, GeoloadError)
    message = redact_directories(str(error)[:_MAX_REDACTED_LENGTH], error.path)
    # A `LayoutError` without a path concerns the requested bands or dates. With a path, it concerns a server file.
    if isinstance(error, ArgumentError) or (isinstance(error, LayoutError) and error.path is None):
        return create_error_response(400, message)
    request.state.error_message = str(error)
    if isinstance(error, TransientError):
        return create_error_response(503, message, RETRY_AFTER_HEADERS)
    return create_error_response(500, message)


async def handle_validation_error(request: Request, error: Exception) -> JSONResponse:
    """Return a 422 response that names each invalid parameter."""
    assert isinstance(error, RequestValidationError)
    if isinstance(error.body, bytes):
        return create_error_response(422, "Send the body as JSON, with `Content-Type: application/json`.")
    messages = []
    for details in error.errors()[:_MAX_VALIDATION_ERROR_COUNT]:
        location = ".".join(map(str, details["loc"]))
        messages.append(f"{location}: {details['msg']}.")
    return create_error_response(422, " ".join(messages))


async def handle_http_exception(request: Request, error: Exception) -> Response:
    """Return the response for an `HTTPException`. A 304 has no body."""
    assert isinstance(error, HTTPException)
    if error.status_code == 304:
        return Response(status_code=304)
    return create_error_response(error.status_code, error.detail, error.headers)
