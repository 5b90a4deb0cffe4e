"""Reading of file headers through the disk cache, so that each version of a file is opened once."""

import json
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

from geoload.cache.directory import Cache
from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.entries import FileEntry
from geoload.errors import GeoloadError
from geoload.executors.threads import map_in_threads
from geoload.filesystems.http_requests import MAX_CONCURRENT_IMAGERY_REQUESTS, RemoteFileNotFoundError
from geoload.filesystems.urls import is_url
from geoload.formats.headers import RasterHeader, VectorHeader
from geoload.formats.sidecar_names import SidecarFinder
from geoload.formats.source_file import SourceFile
from geoload.utils.hashing import hash_json
from geoload.utils.progress import ProgressCallback

_HEADER_FORMAT = 9  # Increment it when the fields of a header or their meanings change.
_FILES_PER_TASK = 16
_MAX_SERIAL_WAIT_SECONDS = 0.1
_ACCESS_DENIED_STATUSES = (401, 403)


class OpenedFile[Header](NamedTuple):
    """A version of a file, and its header."""

    file: SourceFile
    header: Header


type OpenedRasters = dict[str, OpenedFile[RasterHeader]]  # The keys are addresses.
type ExplainError = Callable[[str, GeoloadError], GeoloadError]  # It maps an address and its error to a better error.


@dataclass(frozen=True)
class HeaderCache:
    """Reads the headers of a layer's files. One JSON file in `cache` holds all headers of a layer."""

    cache: Cache
    diagnostics: Diagnostics
    progress: ProgressCallback

    def read_raster_headers(
        self, entries: Iterable[FileEntry], cache_key: object, explain_error: ExplainError | None = None
    ) -> OpenedRasters:
        """Call `read_headers` for raster files."""
        return self.read_headers(entries, cache_key, RasterHeader, _read_raster_header, explain_error)

    def read_headers[Header: (RasterHeader, VectorHeader)](
        self,
        entries: Iterable[FileEntry],
        cache_key: object,
        header_type: type[Header],
        read_header: Callable[[SourceFile], Header],
        explain_error: ExplainError | None = None,
    ) -> dict[str, OpenedFile[Header]]:
        """Return each readable file and its header, by address, and report an error for each other required file.

        `read_header` is called only for the files that have changed since the last call with the same `cache_key`.
        """
        scene_ids_by_address: dict[str, list[str | None]] = {}
        optional_addresses = set()
        for entry in entries:
            scene_ids_by_address.setdefault(entry.address, []).append(entry.scene_id)
            if entry.is_optional:
                optional_addresses.add(entry.address)
        addresses = list(scene_ids_by_address)
        table = _HeaderTable(self.cache, cache_key, header_type, read_header)
        sidecar_finder = SidecarFinder(addresses)

        def open_file(address: str) -> OpenedFile[Header] | GeoloadError:
            try:
                file = SourceFile.from_address(address, sidecar_finder)
                return OpenedFile(file, table.get_header(file))
            except GeoloadError as error:
                return error

        if any(map(is_url, addresses)):
            results = map_in_threads(open_file, addresses, MAX_CONCURRENT_IMAGERY_REQUESTS)
        else:
            results = _map_in_threads_if_slow(open_file, addresses)
        opened = {}
        try:
            for done_count, (address, result) in enumerate(zip(addresses, results, strict=True), 1):
                if not isinstance(result, GeoloadError):
                    opened[address] = result
                elif address not in optional_addresses or not _is_absent(address, result):
                    error = explain_error(address, result) if explain_error else result
                    self.diagnostics.report_error(error, *scene_ids_by_address[address])
                self.progress("headers", done_count, len(addresses))
        except BaseException:
            results.close()
            table.save_rows(keep_unused=True)  # The next attempt resumes from here.
            raise
        table.save_rows(keep_unused=False)
        return opened


class _HeaderTable[Header: (RasterHeader, VectorHeader)]:
    """The cached headers of one layer. `get_header` is thread-safe.

    Headers mostly differ only in their position, so each distinct combination of the other fields is stored once, in
    memory and on disk. A file's row is `[position, index of its common fields]`.
    """

    def __init__(
        self, cache: Cache, cache_key: object, header_type: type[Header], read_header: Callable[[SourceFile], Header]
    ) -> None:
        is_raster = header_type is RasterHeader
        self._cache = cache
        self._header_type: type[Header] = header_type
        self._read_header: Callable[[SourceFile], Header] = read_header
        self._position_field = "transform" if is_raster else "bounds"
        self._name = hash_json(_HEADER_FORMAT, "raster" if is_raster else "vector", cache_key)
        content = cache.load_json("headers", self._name) or {"common": [], "files": {}}
        cache.mark_used("headers", self._name)
        self._common_fields: list[dict[str, Any]] = content["common"]
        self._common_index_by_json = {json.dumps(fields): index for index, fields in enumerate(self._common_fields)}
        self._loaded_rows: dict[str, list[Any]] = content["files"]
        self._used_rows: dict[str, list[Any]] = {}
        self._lock = threading.Lock()

    def get_header(self, file: SourceFile) -> Header:
        """Return the header of `file`, which is read unless this version of it has a row."""
        key = f"{file.version} {file.path}"
        row = self._loaded_rows.get(key)
        if row is None:
            row = self._create_row(self._read_header(file))
        self._used_rows[key] = row
        position, common_index = row
        return self._header_type(**{self._position_field: position}, **self._common_fields[common_index])

    def save_rows(self, *, keep_unused: bool) -> None:
        """Write the table to the cache if it has new rows."""
        if self._used_rows.keys() <= self._loaded_rows.keys():
            return
        rows = self._loaded_rows | self._used_rows if keep_unused else self._used_rows
        self._cache.save_json("headers", self._name, {"common": self._common_fields, "files": rows})

    def _create_row(self, header: Header) -> list[Any]:
        fields = dict(vars(header))
        position = fields.pop(self._position_field)
        with self._lock:
            common_index = self._common_index_by_json.setdefault(json.dumps(fields), len(self._common_fields))
            if common_index == len(self._common_fields):
                self._common_fields.append(fields)
        return [position, common_index]


def is_access_denied(error: GeoloadError) -> bool:
    """Return whether a server denied access to a file, which therefore may exist."""
    return isinstance(error, RemoteFileNotFoundError) and error.status in _ACCESS_DENIED_STATUSES


def _is_absent(address: str, error: GeoloadError) -> bool:
    """Return whether opening `address` raised `error` because the file does not exist."""
    if is_url(address):
        return isinstance(error, RemoteFileNotFoundError) and not is_access_denied(error)
    return not os.path.lexists(address)


def _read_raster_header(file: SourceFile) -> RasterHeader:
    from geoload.formats.header_reader import read_header  # A warm cache needs no GDAL.

    return read_header(file)


def _map_in_threads_if_slow[Result](
    function: Callable[[str], Result], paths: list[str]
) -> Generator[Result, None, None]:
    """Yield `function` of each path in order, serially at first, and on threads once I/O dominates.

    Threads hide the latency of a cold or remote disk. Without latency, they only contend for the GIL.
    """

    def map_batch(batch: tuple[str, ...]) -> list[Result]:
        return list(map(function, batch))

    batches = batched(paths, _FILES_PER_TASK)
    excess_wait_seconds = 0.0  # The accumulated time by which waiting has exceeded computing.
    for batch in batches:
        start_time = time.monotonic()
        start_cpu_time = time.thread_time()
        results = map_batch(batch)
        cpu_seconds = time.thread_time() - start_cpu_time
        wait_seconds = time.monotonic() - start_time - cpu_seconds
        excess_wait_seconds = max(excess_wait_seconds + wait_seconds - cpu_seconds, 0)
        yield from results
        if excess_wait_seconds > _MAX_SERIAL_WAIT_SECONDS:
            break
    for results in map_in_threads(map_batch, batches, MAX_CONCURRENT_IMAGERY_REQUESTS):
        yield from results
