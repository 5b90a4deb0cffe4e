"""The errors, warnings and notes that are reported while a source is opened."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from geoload.errors import AmbiguousSourceError, GeoloadError, GeoloadWarning


@dataclass
class Diagnostics:
    """Collects the messages of one attempt to open a source.

    By default, the first error is raised and each warning is emitted. With `continue_on_error`, as in `geoload check`,
    both are only recorded, and the scenes that an error affects are dropped.
    """

    continue_on_error: bool = False
    errors: dict[str, None] = field(default_factory=dict)  # An ordered set of messages.
    notes: dict[str, None] = field(default_factory=dict)  # An ordered set of messages. It includes the warnings.
    warnings: list[str] = field(default_factory=list)
    undecided_errors: list[AmbiguousSourceError] = field(default_factory=list)  # The errors that one key resolves.
    failed_scene_ids: set[str | None] = field(default_factory=set)
    searched_directories: set[str] = field(default_factory=set)  # Every raster below them is part of the source.

    def report_error(self, error: GeoloadError, *scene_ids: str | None) -> None:
        """Raise `error`. With `continue_on_error`, record it instead, and mark `scene_ids` as failed."""
        if not self.continue_on_error:
            raise error
        if isinstance(error, AmbiguousSourceError) and str(error) not in self.errors:
            self.undecided_errors.append(error)
        self.errors[str(error)] = None
        self.failed_scene_ids.update(scene_ids)

    @contextmanager
    def collect_errors(self, *scene_ids: str | None) -> Iterator[None]:
        """Pass a `GeoloadError` that the block raises to `report_error`."""
        try:
            yield
        except GeoloadError as error:
            self.report_error(error, *scene_ids)

    def add_note(self, message: str) -> None:
        """Record a choice that geoload made automatically."""
        self.notes[message] = None

    def report_warning(self, message: str) -> None:
        """Warn, once for each message, that a file is skipped or that a result is probably unintended."""
        if message not in self.notes:
            self.warnings.append(message)
            if not self.continue_on_error:
                warnings.warn(message, GeoloadWarning, stacklevel=2)
        self.add_note(message)
