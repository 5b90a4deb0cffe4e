"""Opening a raster through GDAL, with settings that keep GDAL from hiding errors."""

import re
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import rasterio
from rasterio._err import CPLE_OutOfMemoryError
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from geoload.errors import SourceError, TransientError
from geoload.filesystems.http_requests import CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS, resolve_http_url
from geoload.filesystems.retry import AmbiguousReadError, call_with_retries
from geoload.filesystems.urls import is_signed, is_url, suppress_http_logs
from geoload.formats.companions import check_companions, check_overview_reference
from geoload.formats.source_file import SourceFile
from geoload.formats.suffixes import RASTER_DRIVERS
from geoload.utils.resources import read_free_address_space

# What reading a header reserves in the decode budget. Any reservation also makes a fork wait until GDAL returns.
HEADER_WORKING_BYTES = 1 << 20

_LOCAL_SETTINGS = {
    # Probe for each sidecar by name. Listing a directory of chips is slow, and the common EMPTY_DIR hides sidecars.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "GDAL_PAM_ENABLED": "YES",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GTIFF_IGNORE_READ_ERRORS": "NO",
    "GDAL_NUM_THREADS": "1",  # geoload runs its own threads, and rasterio misses errors on GDAL's threads.
}
_REMOTE_SETTINGS = _LOCAL_SETTINGS | {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",  # `sidecars` rejects a remote file that has a relevant sidecar.
    "CPL_VSIL_CURL_USE_HEAD": "NO",  # A signed URL, or one that redirects to a signed URL, allows only GET.
    "GDAL_HTTP_COOKIEFILE": "",  # Keep cookies in memory, for logins that redirect.
    "GDAL_HTTP_CONNECTTIMEOUT": str(CONNECT_TIMEOUT_SECONDS),
    "GDAL_HTTP_LOW_SPEED_TIME": str(READ_TIMEOUT_SECONDS),
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "GDAL_HTTP_MAX_RETRY": "2",
    "GDAL_HTTP_RETRY_DELAY": "0.2",
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
}
_READ_ERRORS = (RasterioError, CRSError, UnicodeError)
# GDAL reports a failed request by its status, or as a read of no bytes.
_FAILED_REQUEST = re.compile(r"HTTP response code: (408|429|5[0-9][0-9])|got 0 bytes")
_URL_PART = re.compile(r"\S*[/?=#%]\S*")  # GDAL's messages quote URLs and parts of them, which may hold secrets.
_LOW_ADDRESS_SPACE_BYTES = 256 << 20
_has_local_environment = ContextVar("has_local_environment", default=False)

# TIFFs without georeferencing are valid input. `catch_warnings` is not thread-safe, so filter by module.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=r"geoload\.")


def create_gdal_environment(**settings: str) -> rasterio.Env:
    """Return a GDAL environment without an AWS session, which takes 8 ms to create if AWS keys are set."""
    return rasterio.Env(session=DummySession(), **settings)


@contextmanager
def reuse_gdal_environment() -> Iterator[None]:
    """Configure GDAL once for all local files that this thread opens. Configuring takes as long as reading a chip."""
    with create_gdal_environment(**_LOCAL_SETTINGS):
        token = _has_local_environment.set(True)
        try:
            yield
        finally:
            _has_local_environment.reset(token)


def call_with_raster[Result](
    file: SourceFile, function: Callable[[DatasetReader], Result], georeferenced: bool = True, page_number: int = 1
) -> Result:
    """Open `file`, and return the result of calling `function` with a handle that no other thread shares.

    Args:
        file: The raster. If it is remote, failed attempts are retried, so `function` may run several times.
        function: Reads from the open raster.
        georeferenced: Whether to load the CRS and the geotransform, which takes time and is not needed for pixels.
        page_number: The 1-based directory of a local TIFF.

    Raises:
        SourceError: GDAL fails, or the file no longer has the version `file.version`.
    """
    # PAM stays enabled, since an `.aux.xml` may define the mask.
    open_options = {} if georeferenced else {"GEOREF_SOURCES": "PAM"}
    prefix = "" if page_number == 1 else f"GTIFF_DIR:{page_number}:"

    def open_and_call(gdal_path: str) -> Result:
        with DatasetReader(prefix + gdal_path, driver=RASTER_DRIVERS, sharing=False, **open_options) as raster:
            check_overview_reference(file.path, raster)
            return function(raster)

    try:
        if is_url(file.address):
            result = call_with_retries(_RemoteRead(file, open_and_call).run_attempt, file.address)
        else:
            with nullcontext() if _has_local_environment.get() else create_gdal_environment(**_LOCAL_SETTINGS):
                check_companions(file.address)
                result = open_and_call(file.address)
    except _READ_ERRORS as error:
        file.check_unchanged()
        hint = _get_memory_hint(error) or "Download or export it again, or exclude it from the source."
        cause = _get_root_cause(error)
        raise SourceError(f"{file.path}: GDAL cannot read it ({cause}). {hint}", path=file.path) from error
    file.check_unchanged()
    return result


class _RemoteRead[Result]:
    """The state of one read of a remote raster across its attempts."""

    def __init__(self, file: SourceFile, open_and_call: Callable[[str], Result]) -> None:
        self._file = file
        self._open_and_call = open_and_call
        # GDAL caches bytes and failures by URL. The fragment is never sent, so it only selects the cache entry.
        self._url_fragment = file.version

    def run_attempt(self) -> Result:
        """Read once. Raise `TransientError` if a request failed, and `AmbiguousReadError` for other GDAL errors."""
        file = self._file
        url = resolve_http_url(file.address).partition("#")[0].replace(" ", "%20")
        # S3 rejects a request that has both a signature and a login.
        settings = _REMOTE_SETTINGS | {"GDAL_HTTP_NETRC": "NO" if is_signed(url) else "YES"}
        try:
            with suppress_http_logs(), create_gdal_environment(**settings):
                return self._open_and_call(f"/vsicurl/{url}#{self._url_fragment}")
        except _READ_ERRORS as error:
            cause = _URL_PART.sub("...", _get_root_cause(error))
            hint = _get_memory_hint(error) or "Check the file and the network."
        # The new error is raised outside the handler, so that it does not chain GDAL's, which holds the URL.
        self._url_fragment = uuid.uuid4().hex
        file.check_unchanged()  # This reports an expired signature, a deleted file, or a Retry-After header.
        error_class = TransientError if _FAILED_REQUEST.search(cause) else AmbiguousReadError
        raise error_class(f"{file.path}: GDAL cannot read it ({cause}). {hint}", path=file.path)


def _get_memory_hint(error: BaseException) -> str | None:
    """Return what to do if a failed allocation is a likely cause of `error`, and otherwise None."""
    free_bytes = read_free_address_space()
    if free_bytes < _LOW_ADDRESS_SPACE_BYTES:  # Codecs report a failed allocation as they do corrupt data.
        return (
            f"Only {max(free_bytes, 0) / 1e6:.0f} MB of address space are free under `ulimit -v`, so the file may be "
            "intact. Raise that limit, or use fewer threads."
        )
    cause: BaseException | None = error
    while cause and not isinstance(cause, CPLE_OutOfMemoryError):
        cause = cause.__cause__
    if cause is None:
        return None
    return "An allocation failed, so the file may be intact. Raise the memory limit, or use fewer threads."


def _get_root_cause(error: BaseException) -> str:
    """Return the message of the innermost cause of `error`."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip()
