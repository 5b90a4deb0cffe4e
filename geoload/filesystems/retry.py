"""The retry policy of every request: imagery, STAC documents, stores and the service."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

from geoload.errors import SourceError, TransientError
from geoload.executors.thread_context import create_inherited_variable
from geoload.executors.threads import sleep_unless_cancelled
from geoload.filesystems.remote_options import DEFAULT_RETRY_SECONDS
from geoload.filesystems.urls import redact_url

_INITIAL_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5
_MAX_AMBIGUOUS_ATTEMPTS = 5
_TRANSIENT_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_PERMANENT_SERVER_STATUSES = (HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.HTTP_VERSION_NOT_SUPPORTED)


class ThrottledError(TransientError):
    """The server responded with status 429 or a Retry-After header, which proves that the host is the right one."""


class AmbiguousReadError(TransientError):
    """A read failed in a way that a corrupt file and a failed request have in common."""


class Clock:
    """The time source and the sleep function of the retry loop. A test substitutes one that does not wait."""

    def get_time(self) -> float:
        """Return monotonic seconds."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        sleep_unless_cancelled(seconds)


@dataclass(frozen=True, kw_only=True)
class RetryTiming:
    """The timing settings that users do not choose. A new `RetryPolicy` inherits them from the policy in force."""

    clock: Clock = field(default_factory=Clock)
    first_response_timeout_seconds: float = 5  # A mistyped host must not take `retry_seconds` to fail.


@dataclass
class RetryPolicy:
    """The retry settings of one dataset. Workers receive it by pickle, with the hosts that are known to exist."""

    retry_seconds: float = DEFAULT_RETRY_SECONDS
    confirmed_hosts: frozenset[str] = frozenset()
    timing: RetryTiming = field(default_factory=lambda: get_retry_policy().timing)

    def confirm_host(self, url: str) -> None:
        """Record that the host of `url` has responded, so that its outages may last `retry_seconds`."""
        host = get_host(url)
        if host not in self.confirmed_hosts:
            self.confirmed_hosts |= {host}

    def get_timeout(self, url: str) -> float:
        """Return the number of seconds for which a request for `url` is retried."""
        if get_host(url) in self.confirmed_hosts:
            return self.retry_seconds
        return min(self.retry_seconds, self.timing.first_response_timeout_seconds)


class Backoff:
    """The delays between the attempts of one request. Create it at the first failure."""

    def __init__(self, policy: RetryPolicy, url: str, hint: str = "") -> None:
        """`hint` is appended to the message of the final error."""
        self._policy = policy
        self._url = url
        self._hint = hint
        self._clock = policy.timing.clock
        self._start_time = self._clock.get_time()
        self._backoff_seconds = _INITIAL_BACKOFF_SECONDS
        self._ambiguous_count = 0
        self._has_logged_warning = False

    def wait_before_retry(self, error: TransientError) -> None:
        """Sleep for the server's Retry-After plus an exponential backoff, or raise if no attempt is left."""
        if isinstance(error, ThrottledError):
            self._policy.confirm_host(self._url)
        elapsed_seconds = self._clock.get_time() - self._start_time
        timeout_seconds = self._policy.get_timeout(self._url)
        remaining_seconds = timeout_seconds - elapsed_seconds
        if isinstance(error, AmbiguousReadError):
            self._ambiguous_count += 1
            if self._ambiguous_count >= _MAX_AMBIGUOUS_ATTEMPTS or remaining_seconds <= 0:
                raise SourceError(str(error), path=error.path) from error
        if error.retry_after >= remaining_seconds:
            raise self._create_timeout_error(error, elapsed_seconds) from error
        if elapsed_seconds + error.retry_after > _MAX_BACKOFF_SECONDS and not self._has_logged_warning:
            logging.getLogger("geoload").warning("%s Retrying for up to retry_seconds=%g.", error, timeout_seconds)
            self._has_logged_warning = True
        jitter = random.SystemRandom().uniform(0.5, 1)  # This does not advance the caller's seeded generator.
        self._clock.sleep(min(error.retry_after + self._backoff_seconds * jitter, remaining_seconds))
        self._backoff_seconds = min(2 * self._backoff_seconds, _MAX_BACKOFF_SECONDS)

    def _create_timeout_error(self, error: TransientError, elapsed_seconds: float) -> TransientError:
        retry_seconds = self._policy.retry_seconds
        if error.retry_after:
            cause = f"Its Retry-After of {error.retry_after:.0f} s ends after retry_seconds={retry_seconds:g}."
        elif self._policy.get_timeout(self._url) < retry_seconds:
            cause = f"No request to this host succeeded in {elapsed_seconds:.0f} s."
        else:
            cause = f"Retries timed out after {elapsed_seconds:.0f} s (retry_seconds={retry_seconds:g})."
        return TransientError(f"{error} {cause} {self._hint}".rstrip(), error.retry_after, path=error.path)


_current_policy = create_inherited_variable("retry_policy", RetryPolicy(timing=RetryTiming()))
_is_in_retry_loop = ContextVar("is_in_retry_loop", default=False)


def get_retry_policy() -> RetryPolicy:
    """Return the policy in force. An object that reads lazily keeps the one under which it was created."""
    return _current_policy.get()


@contextmanager
def use_retry_policy(policy: RetryPolicy) -> Iterator[None]:
    """Apply `policy` to the requests of this thread and of the pools that it starts."""
    token = _current_policy.set(policy)
    try:
        yield
    finally:
        _current_policy.reset(token)


def call_with_retries[Result](attempt: Callable[[], Result], url: str) -> Result:
    """Call `attempt` until it no longer raises `TransientError`, or the policy in force allows no further attempt.

    A nested call makes one attempt and leaves the retries to the outer call, so that timeouts do not multiply.
    """
    if _is_in_retry_loop.get():
        return attempt()
    policy = get_retry_policy()
    backoff = None
    token = _is_in_retry_loop.set(True)
    try:
        while True:
            try:
                result = attempt()
            except TransientError as error:
                if backoff is None:
                    backoff = Backoff(policy, url)
                backoff.wait_before_retry(error)
            else:
                policy.confirm_host(url)
                return result
    finally:
        _is_in_retry_loop.reset(token)


def is_transient_status(status: int) -> bool:
    """Return whether a file server's HTTP status may differ on a later attempt."""
    return status in _TRANSIENT_CLIENT_STATUSES or (
        status >= HTTPStatus.INTERNAL_SERVER_ERROR and status not in _PERMANENT_SERVER_STATUSES
    )


def create_transient_error(message: str, status: int, headers: Mapping[str, str] | Message, url: str) -> TransientError:
    """Return the error for a response that is to be retried, with the delay that its Retry-After header requests."""
    retry_after = headers.get("retry-after")
    if retry_after is None and status != HTTPStatus.TOO_MANY_REQUESTS:
        return TransientError(message, path=redact_url(url))
    return ThrottledError(message, _parse_retry_after(retry_after or "", headers.get("date")), path=redact_url(url))


def parse_http_date(text: str | None) -> float | None:
    """Return POSIX seconds, or None if `text` is not an HTTP date."""
    fields = parsedate_tz(text)
    try:
        return None if fields is None else mktime_tz(fields)
    except (ValueError, OverflowError):
        return None


def get_host(url: str) -> str:
    """Return the host and port of `url`, or its bucket, without credentials."""
    _, _, host_and_path = redact_url(url).partition("://")
    host, _, _ = host_and_path.partition("/")
    return host


def _parse_retry_after(value: str, response_date: str | None) -> float:
    """Return the delay in seconds. A date is relative to `response_date`, since the two clocks may differ."""
    if value.strip().isdecimal():
        return float(value)
    retry_time = parse_http_date(value)
    if retry_time is None:
        return 0
    return max(retry_time - (parse_http_date(response_date) or time.time()), 0)
