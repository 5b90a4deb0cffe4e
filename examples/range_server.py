"""An HTTP server on loopback that serves a directory with byte ranges, as an object store does.

Tests and benchmarks use it to count requests, add latency and inject errors.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_SHUTDOWN_POLL_SECONDS = 0.02


class RangeServer(ThreadingHTTPServer):
    """Serves `directory` at `url`, and waits `delay_seconds` before each response."""

    request_queue_size = 128

    def __init__(self, directory: Path, delay_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), RangeRequestHandler)
        self.directory = directory
        self.delay_seconds = delay_seconds
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.response_sizes: list[int] = []  # the bytes in the body of each successful response
        self.unsent_sizes: list[int] = []  # the bytes that remained when a client disconnected
        self.get_error_status = lambda handler: None  # Replace it to fail a request with the status that it returns.


class RangeRequestHandler(BaseHTTPRequestHandler):
    """Handles GET and HEAD of a file, or of one byte range of it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # GDAL disconnects once it has a file's length.
            super().handle()

    def do_GET(self) -> None:
        time.sleep(self.server.delay_seconds)
        path = self.server.directory / unquote(urlsplit(self.path).path).lstrip("/")
        error_status = self.server.get_error_status(self)
        if not error_status and (".." in path.parts or not path.is_file()):
            error_status = HTTPStatus.NOT_FOUND
        if error_status:
            self.send_error(error_status)
            return
        stat = path.stat()
        requested_range = _parse_range(self.headers.get("Range", ""), stat.st_size)
        start, stop = requested_range or (0, stat.st_size)
        self.send_response(HTTPStatus.PARTIAL_CONTENT if requested_range else HTTPStatus.OK)
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", f'"{stat.st_mtime_ns}-{stat.st_size}"')
        self.send_header("Last-Modified", self.date_time_string(stat.st_mtime))
        if requested_range:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{stat.st_size}")
        self.end_headers()
        self.server.response_sizes.append(stop - start if self.command == "GET" else 0)
        if self.command == "GET":
            self._send_body(path, start, stop)

    do_HEAD = do_GET

    def log_message(self, *arguments: object) -> None:
        pass

    def _send_body(self, path: Path, start: int, stop: int) -> None:
        with path.open("rb") as file:
            try:
                self.connection.sendfile(file, start, stop - start)
            except ConnectionError:
                self.server.unsent_sizes.append(stop - max(file.tell(), start))
                raise


def _parse_range(header: str, file_size: int) -> tuple[int, int] | None:
    """Return the start and the exclusive stop of a `Range` header, or None if it is not a single byte range."""
    match = re.fullmatch(r"bytes=(\d*)-(\d*)", header)
    if match is None:
        return None
    first, last = match.groups()
    if not first:  # a suffix of `last` bytes
        return max(file_size - int(last), 0), file_size
    if not last:
        return int(first), file_size
    return int(first), min(int(last) + 1, file_size)


@contextmanager
def run_range_server(directory: Path, delay_seconds: float = 0) -> Iterator[RangeServer]:
    """Yield a `RangeServer` that runs on a thread."""
    with RangeServer(directory, delay_seconds) as server:
        thread = threading.Thread(target=server.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
