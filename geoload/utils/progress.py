"""Progress reports with the rate and the remaining time, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

type ProgressCallback = Callable[[str, int, int], None]  # It takes the stage, the completed count and the total.

_LOG_INTERVAL_SECONDS = 2
_BAR_INTERVAL_SECONDS = 0.1
_BAR_WIDTH = 24


def no_progress(stage: str, done: int, total: int) -> None:
    """Show nothing. This is the default `ProgressCallback`."""


class _ProgressMeter:
    """A `ProgressCallback` that calls `display` with a line of text and the completed fraction, at a limited rate."""

    def __init__(
        self, display: Callable[[str, float], None], interval_seconds: float, get_time: Callable[[], float]
    ) -> None:
        self._display = display
        self._interval_seconds = interval_seconds
        self._get_time = get_time
        self._stage_and_total: tuple[str, int] | None = None
        self._initial_count = 0  # Items that an earlier run completed do not count toward the rate.
        self._start_time = 0.0
        self._last_display_time = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = self._get_time()
        if self._stage_and_total != (stage, total):
            self._stage_and_total = (stage, total)
            self._initial_count = done
            self._start_time = now
            self._last_display_time = now
        if done <= self._initial_count or now - self._last_display_time < self._interval_seconds:
            return
        self._last_display_time = now
        rate = (done - self._initial_count) / (now - self._start_time)
        remaining_time = timedelta(seconds=round((total - done) / rate))
        self._display(f"{done:,} of {total:,} {stage}, {rate:,.0f} a second, {remaining_time} left", done / total)


@contextmanager
def show_progress(get_time: Callable[[], float] | None = None) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on a terminal, and elsewhere prints a line every two seconds.

    `get_time` defaults to `time.monotonic`.
    """
    get_time = get_time or time.monotonic
    if not sys.stderr.isatty():
        yield _ProgressMeter(_print_line, _LOG_INTERVAL_SECONDS, get_time)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(_BAR_WIDTH), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task_id = bar.add_task("", total=1, visible=False)

        def update_bar(text: str, fraction: float) -> None:
            bar.update(task_id, description=text, completed=fraction, visible=True)

        yield _ProgressMeter(update_bar, _BAR_INTERVAL_SECONDS, get_time)


def _print_line(text: str, fraction: float) -> None:
    print(text, file=sys.stderr, flush=True)
