"""HTTP requests for versions, headers, STAC documents and ranges of stores. GDAL fetches the pixels of imagery."""

import math
import re
import ssl
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from geoload.errors import SourceError, TransientError
from geoload.filesystems import s3
from geoload.filesystems.retry import (
    call_with_retries,
    create_transient_error,
    get_host,
    is_transient_status,
    parse_http_date,
)
from geoload.filesystems.urls import (
    get_stable_query_parameters,
    is_http_url,
    is_s3_url,
    is_signed,
    redact_url,
    suppress_http_logs,
)
from geoload.utils.hashing import hash_json
from geoload.utils.process_local import ProcessLocal

if TYPE_CHECKING:
    from requests import RequestException, Response, Session

CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 60
MAX_CONCURRENT_IMAGERY_REQUESTS = 16
MAX_CONCURRENT_STORE_REQUESTS = 32
MAX_DOCUMENT_BYTES = 1 << 30
_MAX_ERROR_BODY_BYTES = 1 << 16
_BODY_CHUNK_BYTES = 1 << 20
_COMPRESSED_ENCODINGS = ("gzip", "x-gzip", "deflate", "br", "zstd")
_DENIED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_NOT_FOUND_STATUSES = (*_DENIED_STATUSES, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
_RANGE_REJECTED_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE,
    HTTPStatus.NOT_IMPLEMENTED,
)
_hosts_without_suffix_ranges: set[str] = set()


class RemoteFileNotFoundError(SourceError):
    """The server has no such file, or denies access to it. `status` is the HTTP status."""

    status = 404


class EmptyFileError(SourceError):
    """The file has no byte in the requested range."""


class _SuffixRangeError(Exception):
    """The server ignored or rejected a range of the form `bytes=-N`, as Azure Blob Storage does."""


@dataclass(frozen=True)
class FetchResult:
    """The requested bytes of a file, and the file's metadata."""

    content: bytes
    file_size: int
    version: str  # a hash that changes when the file is replaced, but not when a URL's signature is renewed
    modified_time: float  # POSIX seconds, or infinity if unknown


def resolve_http_url(url: str) -> str:
    """Return the HTTP URL from which to read `url`. Raise `SourceError` for an unsupported scheme."""
    if is_s3_url(url):
        return s3.get_signed_url(url)
    if not is_http_url(url.lower()):
        raise _create_error(url, "geoload reads http://, https:// and s3:// URLs. Use one, or a local copy.")
    return url


def fetch_file(url: str, start: int | None = None, length: int = 1, *, keep_alive: bool = True) -> FetchResult:
    """Fetch `length` bytes from offset `start`, or the complete file if `start` is None, under the retry policy.

    A negative `start` counts from the end of the file. The method is always GET, since a signed URL allows no other.
    With `keep_alive=False`, the request has a new connection and no cookies.
    """
    return call_with_retries(lambda: fetch_file_once(url, start, length, keep_alive=keep_alive), url)


def fetch_file_once(url: str, start: int | None, length: int, *, keep_alive: bool = True) -> FetchResult:
    """Make one attempt of `fetch_file`. Raise `TransientError` if a retry may succeed."""
    if start is None or start >= 0:
        return _send_request(url, start, length, keep_alive)
    host = get_host(url)
    if host not in _hosts_without_suffix_ranges:
        with suppress(_SuffixRangeError):
            return _send_request(url, start, length, keep_alive)
    file_size = _send_request(url, 0, 1, keep_alive).file_size
    _hosts_without_suffix_ranges.add(host)
    return _send_request(url, max(file_size + start, 0), length, keep_alive)


def _create_shared_session() -> "Session":
    import requests

    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * MAX_CONCURRENT_STORE_REQUESTS))
    return session


_shared_session = ProcessLocal(_create_shared_session)


def _send_request(url: str, start: int | None, length: int, keep_alive: bool) -> FetchResult:
    import requests

    http_url = resolve_http_url(url)
    session_context: AbstractContextManager[Session]
    session_context = nullcontext(_shared_session.get_value()) if keep_alive else requests.Session()
    try:
        with (
            suppress_http_logs(),
            session_context as session,
            session.get(
                http_url,
                auth=_get_auth(http_url),
                headers=_create_range_headers(start, length),
                timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
                stream=True,
            ) as response,
        ):
            if start is not None and start < 0 and _is_suffix_range_rejected(response, length):
                raise _SuffixRangeError
            _check_status(url, response)
            if start is None:
                content, file_size = _read_complete_file(url, response)
            else:
                content, file_size = _read_range(url, response, start, length)
    except requests.RequestException as error:
        raise _translate_request_error(url, error) from None  # The original message contains the URL's secrets.
    last_modified = response.headers.get("Last-Modified")
    validator = response.headers.get("ETag") or last_modified
    version = hash_json(file_size, validator, get_stable_query_parameters(url))
    modified_time = parse_http_date(last_modified)
    return FetchResult(content, file_size, version, math.inf if modified_time is None else modified_time)


def _create_range_headers(start: int | None, length: int) -> dict[str, str]:
    if start is None:
        return {}
    byte_range = str(start) if start < 0 else f"{start}-{start + length - 1}"
    return {"Range": f"bytes={byte_range}", "Accept-Encoding": "identity"}


def _get_auth(url: str) -> Any:
    """Return the `auth` argument of requests, which by default prefers ~/.netrc to a URL's login or signature."""
    from requests.utils import get_auth_from_url

    login = get_auth_from_url(url)
    if any(login):
        return login
    if is_signed(url):
        return lambda request: request
    return None


def _is_suffix_range_rejected(response: "Response", length: int) -> bool:
    if response.status_code == HTTPStatus.OK:  # This is valid only if the range covers the complete file.
        content_length = response.headers.get("Content-Length", "")
        return not content_length.isdecimal() or int(content_length) > length
    return response.status_code in _RANGE_REJECTED_STATUSES


def _read_body(response: "Response", max_bytes: int, chunk_bytes: int = _BODY_CHUNK_BYTES) -> bytes | None:
    """Return the body, or None if it exceeds `max_bytes`. Only a completely read body leaves the connection open."""
    chunks = []
    received_bytes = 0
    for chunk in response.iter_content(chunk_bytes):
        chunks.append(chunk)
        received_bytes += len(chunk)
        if received_bytes > max_bytes:
            return None
    return b"".join(chunks)


def _read_complete_file(url: str, response: "Response") -> tuple[bytes, int]:
    """Return the content and the size of the file."""
    content = _read_body(response, MAX_DOCUMENT_BYTES)
    if content is None:
        raise _create_error(url, f"exceeds the limit of {MAX_DOCUMENT_BYTES:,} bytes. Split it.")
    return content, len(content)


def _read_range(url: str, response: "Response", start: int, length: int) -> tuple[bytes, int]:
    """Return the content of the range and the size of the file. Raise `SourceError` for any other range."""
    if response.status_code == HTTPStatus.OK:  # This is valid only if the range covers the complete file.
        content = None if start > 0 else _read_body(response, length)
        if content is None:
            raise _create_error(
                url,
                "the server sends no byte ranges, or this is not a raster. Download the file. "
                "A geoload service's URL has the form http://HOST:PORT/datasets/NAME.",
            )
        return content, len(content)
    actual_start, file_size = _parse_content_range(response)
    encoding = response.headers.get("Content-Encoding", "").lower()
    if encoding in _COMPRESSED_ENCODINGS:
        if actual_start == 0 and file_size <= length:
            return _read_complete_file(url, response)
        raise _create_error(
            url,
            f"is sent with Content-Encoding: {encoding}, so it cannot be read in ranges. "
            "Upload it without that encoding, or download it.",
        )
    expected_start = start if start >= 0 else max(file_size + start, 0)
    if actual_start == expected_start:
        content = _read_body(response, length, max(length, _BODY_CHUNK_BYTES))
        if content is not None and len(content) == min(length, file_size - actual_start):
            return content, file_size
    raise _create_error(url, "the server sent another range than was requested, or no file size. Download the file.")


def _parse_content_range(response: "Response") -> tuple[int, int]:
    """Return the offset of the response's first byte and the size of the file, or -1 and 0 if either is missing."""
    match = re.search(r"(?P<start>[0-9]+)-.*/(?P<size>[0-9]+)$", response.headers.get("Content-Range", ""))
    if match is None:
        return -1, 0
    return int(match["start"]), int(match["size"])


def _check_status(url: str, response: "Response") -> None:
    """Raise the error that an unsuccessful status stands for."""
    status = response.status_code
    if status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        return
    code = _read_s3_error_code(response)
    cause = f"the server responded with status {status}"
    if code:
        cause += f" ({code})"
    is_s3 = is_s3_url(url)
    if is_s3 and code in s3.EXPIRED_TOKEN_CODES:
        s3.clear_cached_credentials()
        raise _create_error(url, f"{cause}. Renew your AWS credentials.", TransientError)
    if code == "InvalidObjectState":
        raise _create_error(url, f"{cause}. The object is archived. Restore it with `aws s3api restore-object`.")
    if is_transient_status(status):
        raise create_transient_error(f"{redact_url(url)}: {cause}. Try again later.", status, response.headers, url)
    if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        raise _create_error(url, "is empty. Upload it again, or exclude it.", EmptyFileError)
    if is_s3:
        hint = s3.CREDENTIALS_HINT
    elif status in _DENIED_STATUSES or code in s3.EXPIRED_TOKEN_CODES:
        hint = "Renew the URL's signature, or put a login in ~/.netrc."
    else:
        hint = "Check the URL."
    if status not in _NOT_FOUND_STATUSES:
        raise _create_error(url, f"{cause}. {hint}")
    error = RemoteFileNotFoundError(f"{redact_url(url)}: {cause}. {hint}", path=redact_url(url))
    error.status = status
    raise error


def _read_s3_error_code(response: "Response") -> str | None:
    """Return the code in an S3-compatible error body. The rest of the body may quote the signature."""
    match = re.search(rb"<Code>([A-Za-z]{1,64})</Code>", _read_body(response, _MAX_ERROR_BODY_BYTES) or b"")
    return match[1].decode() if match else None


def _translate_request_error(url: str, error: "RequestException") -> SourceError:
    import requests

    is_permanent = isinstance(error, ValueError | requests.exceptions.SSLError | requests.TooManyRedirects)
    error_class = SourceError if is_permanent and not _is_tls_disconnect(error) else TransientError
    message = f"the request failed ({type(error).__name__}). Check the address and the network."
    return _create_error(url, message, error_class)


def _is_tls_disconnect(error: BaseException | None) -> bool:
    """Return whether a lost TLS connection caused `error`. requests raises the same class for a bad certificate."""
    while error and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError):
        error = error.__cause__ or error.__context__
    return error is not None


def _create_error(url: str, message: str, error_class: type[SourceError] = SourceError) -> SourceError:
    """Return an error whose message and `path` name `url` without its secrets."""
    return error_class(f"{redact_url(url)}: {message}", path=redact_url(url))
