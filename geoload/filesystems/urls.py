"""Recognition of URLs, and removal of their secrets from messages and logs."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import parse_qsl, urlsplit

_SCHEME_PATTERN = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
# The parameters of S3, CloudFront, Google and Azure signatures, and the usual names of tokens.
_SIGNATURE_PARAMETER_PATTERN = re.compile(
    r"x-(amz|goog)-.*|.*(signature|token|expir|policy|credential|secret|accessid|hmac|(api|access).?key).*"
    r"|sig|auth|exp|key-pair-id|s[vetprsi]|s[pr][rt]|sip|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)
_HTTP_LOGGER_PREFIXES = ("urllib3", "botocore", "rasterio")
_is_suppressing_logs = ContextVar("is_suppressing_logs", default=False)
_examined_logger_names: set[str] = set()


def is_url(location: str) -> bool:
    return _SCHEME_PATTERN.match(location) is not None


def is_s3_url(location: str) -> bool:
    return location.startswith("s3://")


def is_http_url(location: str) -> bool:
    """Return whether `location` starts with http:// or https://, in lowercase."""
    return location.startswith(("http://", "https://"))


def redact_url(location: str) -> str:
    """Return a URL without its credentials, query and fragment. A local path is returned unchanged."""
    if not is_url(location):
        return location
    if is_s3_url(location):
        return strip_query(location)
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", location, flags=re.DOTALL)


def is_signed(url: str) -> bool:
    """Return whether `url` has an S3 signature. S3 rejects it together with a login, such as one from ~/.netrc."""
    return re.search(r"[?&](X-Amz-Signature|AWSAccessKeyId)=", url) is not None


def strip_query(pattern: str) -> str:
    """Remove the query from an S3 key, a glob or a template. A `?` without a later `=` is no query there."""
    return re.sub(r"\?[^/]*=.*", "", pattern, flags=re.DOTALL)


def get_stable_query_parameters(url: str) -> list[tuple[str, str]]:
    """Return the sorted parameters that may select a file, without those that change when a signature is renewed."""
    parameters = parse_qsl(urlsplit(url).query)
    return sorted((name, value) for name, value in parameters if not _SIGNATURE_PARAMETER_PATTERN.fullmatch(name))


@contextmanager
def suppress_http_logs() -> Iterator[None]:
    """Discard what the HTTP libraries log on this thread, because it includes signed URLs and headers."""
    for name in logging.root.manager.loggerDict.copy().keys() - _examined_logger_names:
        _examined_logger_names.add(name)
        if name.startswith(_HTTP_LOGGER_PREFIXES):
            logging.getLogger(name).addFilter(_is_record_allowed)
    token = _is_suppressing_logs.set(True)
    try:
        yield
    finally:
        _is_suppressing_logs.reset(token)


def _is_record_allowed(record: logging.LogRecord) -> bool:
    return not _is_suppressing_logs.get()
