"""S3 through botocore: listing and writing keys, and signing URLs so that reading is plain HTTP."""

import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from geoload.errors import SourceError, TransientError
from geoload.executors.threads import run_in_threads
from geoload.filesystems.retry import call_with_retries, create_transient_error, is_transient_status
from geoload.filesystems.urls import suppress_http_logs
from geoload.utils.extras import require_extra
from geoload.utils.process_local import ProcessLocal

CREDENTIALS_HINT = (
    "Check the name, and your credentials (AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY). "
    "For a public bucket set AWS_NO_SIGN_REQUEST=YES, and for another provider AWS_ENDPOINT_URL."
)
EXPIRED_TOKEN_CODES = ("ExpiredToken", "TokenRefreshRequired")
_TRANSIENT_CODES = ("RequestTimeout", "Throttling", "ThrottlingException")  # These come with status 400.
_MAX_CONNECTIONS = 16
_MAX_CLIENTS = 64
_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 60
# A signed URL expires with its credentials, which may be sooner than this. See `clear_cached_credentials`.
_SIGNATURE_RENEWAL_SECONDS = 300


class _DirectoryEntry(NamedTuple):
    """A key or a common prefix, named relative to the listed directory."""

    name: str
    is_directory: bool


class _ClientCache:
    """The botocore clients of one process. A forked child must not use its parent's connections or lock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._create_cached_client = functools.lru_cache(_MAX_CLIENTS)(lambda bucket, _: _create_client(bucket))

    def get_client(self, bucket: str) -> Any:
        """Return the client for `bucket` under the current AWS environment variables."""
        with self._lock:
            return self._create_cached_client(bucket, _get_aws_environment())

    def clear(self) -> None:
        self._create_cached_client.cache_clear()


_client_cache = ProcessLocal(_ClientCache)


def list_directory(url: str) -> list[tuple[str, bool]]:
    """Return the name of each entry directly below the directory `url`, and whether it is a directory."""
    return list(_list_entries(url, Delimiter="/"))


def list_keys(url: str) -> set[str]:
    """Return the keys of all objects below the directory `url`, relative to it."""
    return {entry.name for entry in _list_entries(url) if not entry.name.endswith("/")}


def put_object(url: str, content: bytes | BinaryIO) -> None:
    """Upload bytes, or the complete content of a seekable file."""
    bucket, key = _split_url(url)

    def upload_content(client: Any) -> None:
        if not isinstance(content, bytes):
            content.seek(0)  # An earlier attempt may have read part of it.
        client.put_object(Bucket=bucket, Key=key, Body=content, **_get_payer_parameters())

    _call_client(url, upload_content)


def copy_object(source_url: str, target_url: str) -> None:
    """Copy an object on the server, without downloading it."""
    bucket, key = _split_url(target_url)
    parameters = {"Bucket": bucket, "Key": key, "CopySource": "/".join(_split_url(source_url))}
    _call_client(target_url, lambda client: client.copy_object(**parameters, **_get_payer_parameters()))


def delete_objects(directory_url: str, names: list[str]) -> None:
    """Delete the objects with the keys `names`, which are relative to `directory_url`."""

    def delete_object(name: str) -> None:
        url = f"{directory_url}/{name}"
        bucket, key = _split_url(url)
        _call_client(url, lambda client: client.delete_object(Bucket=bucket, Key=key, **_get_payer_parameters()))

    run_in_threads(delete_object, names, _MAX_CONNECTIONS)


def get_signed_url(url: str) -> str:
    """Return the HTTP URL of an object. It stays the same for some minutes, so that GDAL can cache the header."""
    return _sign_url(url, _get_aws_environment(), time.time() // _SIGNATURE_RENEWAL_SECONDS)


def clear_cached_credentials() -> None:
    """Discard all clients and signed URLs. botocore reads ~/.aws/credentials once, though other programs renew it."""
    _client_cache.get_value().clear()
    _sign_url.cache_clear()


@contextmanager
def use_client(url: str) -> Iterator[Any]:
    """Yield the botocore client for the bucket of `url`, suppress its logs, and translate its errors."""
    with require_extra("s3", url):
        import botocore.session  # noqa: F401  (This creates the loggers that `suppress_http_logs` must find.)
        from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, SSLError
        from botocore.exceptions import ConnectionError as EndpointError
    bucket, _ = _split_url(url)
    try:
        with suppress_http_logs():
            yield _client_cache.get_value().get_client(bucket)
    except ClientError as error:
        code = error.response["Error"].get("Code")
        if code in EXPIRED_TOKEN_CODES:
            clear_cached_credentials()
        metadata = error.response["ResponseMetadata"]
        status = metadata["HTTPStatusCode"]
        message = f"{url}: S3 responded with the error {code}."
        if is_transient_status(status) or code in _TRANSIENT_CODES:
            raise create_transient_error(f"{message} Try again later.", status, metadata["HTTPHeaders"], url) from None
        raise SourceError(f"{message} {CREDENTIALS_HINT}", path=url) from None
    except (BotoCoreError, ValueError) as error:
        is_transient = isinstance(error, EndpointError | HTTPClientError) and not isinstance(error, SSLError)
        error_class = TransientError if is_transient else SourceError
        cause = " ".join(str(error).split())
        raise error_class(f"{url}: cannot be reached ({cause}). {CREDENTIALS_HINT}", path=url) from None


def _call_client[Result](url: str, operation: Callable[[Any], Result]) -> Result:
    """Call `operation` with the client for the bucket of `url`, under the retry policy."""

    def attempt_operation() -> Result:
        with use_client(url) as client:
            return operation(client)

    return call_with_retries(attempt_operation, url)


def _split_url(url: str) -> tuple[str, str]:
    """Return the bucket and the key."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def _list_entries(url: str, **options: str) -> list[_DirectoryEntry]:
    """Return the entries of all pages of a listing. `options` are parameters of ListObjectsV2."""
    bucket, prefix = _split_url(url)
    if prefix and not prefix.endswith("/"):
        prefix += "/"
    entries = []
    parameters = {"Bucket": bucket, "Prefix": prefix, **options, **_get_payer_parameters()}
    while True:  # botocore's paginator cannot continue after a failed request.
        page = _call_client(url, lambda client: client.list_objects_v2(**parameters))
        for directory in page.get("CommonPrefixes", []):  # A key with `//` has a directory with an empty name.
            entries.append(_DirectoryEntry(directory["Prefix"][len(prefix) : -1], True))
        for stored_object in page.get("Contents", []):
            name = stored_object["Key"][len(prefix) :]
            if name:  # An object with an empty name only marks the directory.
                entries.append(_DirectoryEntry(name, False))
        if not page.get("IsTruncated"):
            return entries
        parameters["ContinuationToken"] = page["NextContinuationToken"]


@functools.lru_cache(maxsize=1024)
def _sign_url(url: str, environment: object, renewal_period: float) -> str:
    """Return a signed URL. `environment` and `renewal_period` serve only as parts of the cache key."""
    bucket, key = _split_url(url)
    with use_client(url) as client:
        parameters = {"Bucket": bucket, "Key": key, **_get_payer_parameters()}
        return str(client.generate_presigned_url("get_object", parameters))


def _get_payer_parameters() -> dict[str, str]:
    return {"RequestPayer": "requester"} if os.environ.get("AWS_REQUEST_PAYER") else {}


def _get_aws_environment() -> tuple[tuple[str, str], ...]:
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))


def _create_client(bucket: str) -> Any:
    """Create a client for the bucket's region, because S3 does not redirect a signed URL to another region."""
    import botocore.session
    from botocore.config import Config

    is_public = os.environ.get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "ON", "1")
    config = Config(
        signature_version=botocore.UNSIGNED if is_public else "s3v4",
        max_pool_connections=_MAX_CONNECTIONS,
        connect_timeout=_CONNECT_TIMEOUT_SECONDS,
        read_timeout=_READ_TIMEOUT_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 1},  # `call_with_retries` makes the other attempts.
    )
    session = botocore.session.get_session()
    probe_client = session.create_client("s3", config=config, region_name=os.environ.get("AWS_REGION"))
    region = _fetch_bucket_region(probe_client, bucket)
    probe_client.close()
    client = session.create_client("s3", config=config, region_name=region)
    client.meta.events.register("before-parameter-build.s3.GetObject", _use_regional_host)
    client.meta.events.register("before-sign.s3.GetObject", _move_payer_to_query)
    return client


def _fetch_bucket_region(client: Any, bucket: str) -> str:
    from botocore.exceptions import ClientError

    try:
        response = client.head_bucket(Bucket=bucket)
    except ClientError as error:  # An error response also names the region.
        response = error.response
        if is_transient_status(response["ResponseMetadata"]["HTTPStatusCode"]):
            raise
    region: str = response["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", client.meta.region_name)
    return region


def _use_regional_host(context: dict[str, Any], **_: object) -> None:
    """Sign for the regional host. The default, s3.amazonaws.com, rejects buckets in regions opened since 2019."""
    context["use_global_endpoint"] = False


def _move_payer_to_query(request: Any, **_: object) -> None:
    """Sign the payer as a query parameter. If it is signed as a header, S3 rejects a request without that header."""
    payer = request.headers.get("x-amz-request-payer")
    if payer:
        del request.headers["x-amz-request-payer"]
        request.params["x-amz-request-payer"] = payer
