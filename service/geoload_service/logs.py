"""Logging as JSON lines on standard error."""

import json
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import override

log = logging.getLogger("geoload.service")
_MAX_QUEUED_LINE_COUNT = 10_000  # Lines that do not fit in the queue are dropped.
_FLUSH_TIMEOUT_SECONDS = 1
_FLUSH_POLL_SECONDS = 0.01


class _JsonLinesHandler(logging.Handler):
    """Writes each record as one JSON object. A message that is a dict provides the object's fields."""

    def __init__(self, write_line: Callable[[str], object]) -> None:
        super().__init__()
        self._write_line = write_line

    @override
    def emit(self, record: logging.LogRecord) -> None:
        message_fields = record.msg if isinstance(record.msg, dict) else {"message": record.getMessage().strip()}
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": timestamp, "level": record.levelname.lower(), "pid": os.getpid(), **message_fields}
        if record.exc_info:
            fields["traceback"] = logging.Formatter().formatException(record.exc_info)
        with suppress(queue.Full, OSError):
            self._write_line(json.dumps(fields) + "\n")


def configure_logging(quiet: bool) -> None:
    """Write logs and warnings synchronously. With `quiet`, successful requests are not logged."""
    _install_handler(_write_to_stderr)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    logging.captureWarnings(True)


@contextmanager
def log_in_background() -> Iterator[None]:
    """Write logs from a thread, so that a full pipe cannot block the event loop. Wait briefly for them on exit."""
    lines: queue.Queue[str] = queue.Queue(_MAX_QUEUED_LINE_COUNT)
    threading.Thread(target=_write_queued_lines, args=(lines,), daemon=True).start()
    _install_handler(lines.put_nowait)
    try:
        yield
    finally:
        deadline = time.monotonic() + _FLUSH_TIMEOUT_SECONDS
        while lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(_FLUSH_POLL_SECONDS)


def _write_queued_lines(lines: queue.Queue[str]) -> None:
    while True:
        with suppress(OSError):
            _write_to_stderr(lines.get())
        lines.task_done()


def _install_handler(write_line: Callable[[str], object]) -> None:
    logging.basicConfig(handlers=[_JsonLinesHandler(write_line)], level=logging.WARNING, force=True)


def _write_to_stderr(line: str) -> None:
    os.write(sys.stderr.fileno(), line.encode())  # One system call, so that workers' lines do not interleave.
