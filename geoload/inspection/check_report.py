"""The result of `geoload check`, and the context through which the checks of one layer add to it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from geoload.backends.layer_backend import LayerBackend
from geoload.inspection.pixel_counts import PixelCounts
from geoload.model.layer import Layer
from geoload.model.types import LayerKind
from geoload.utils.formatting import format_list

_MAX_LISTED_FRAME_COUNT = 20
_MAX_LISTED_BAND_COUNT = 40


@dataclass(frozen=True)
class LayerReport:
    """The summary of one layer. Its field names are keys of `geoload check --json`."""

    kind: LayerKind
    valid_share: float  # The fraction of the pixels inside scenes that are valid.
    classes: dict[str, int] | None  # The pixel count of each class.


@dataclass
class CheckReport:
    """The errors (`faults`), notes and summaries of a source. Its field names are keys of `geoload check --json`."""

    scenes: int = 0  # The number of scenes that could be opened.
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layers: dict[str, LayerReport] = field(default_factory=dict)
    labels: dict[str, int] | None = None  # The scene count of each class.


@dataclass(frozen=True)
class LayerContext:
    """What a check of one layer reads, and the report that it writes to."""

    backend: LayerBackend
    counts: PixelCounts
    report: CheckReport

    @property
    def layer(self) -> Layer:
        return self.backend.layer

    def add_error(self, message: str) -> None:
        """Add an error about this layer, which makes the check fail."""
        self.report.faults.append(f"Layer {self.layer.name!r}: {message}")

    def add_note(self, message: str) -> None:
        """Add a note about this layer, which does not make the check fail."""
        self.report.notes.append(f"Layer {self.layer.name!r}: {message}")

    def format_frames(self, is_selected: ArrayLike) -> str:
        """Return text such as `scenes 'a', 'b'` for a mask with the axis (frame,)."""
        frame_ids = [repr(self.backend.frames.ids[index]) for index in np.flatnonzero(is_selected)]
        noun = "scenes" if len(frame_ids) > 1 else "scene"
        return f"{noun} {format_list(frame_ids, _MAX_LISTED_FRAME_COUNT)}"

    def format_bands(self, is_selected: ArrayLike) -> str:
        """Return text such as `bands B02, B03` for a mask with the axis (band,)."""
        band_names = [self.layer.bands[index] for index in np.flatnonzero(is_selected)]
        noun = "bands" if len(band_names) > 1 else "band"
        return f"{noun} {format_list(band_names, _MAX_LISTED_BAND_COUNT)}"

    def format_bands_and_frames(self, is_selected: ArrayLike) -> str:
        """Return text such as `band B02 of scene 'a'` for a mask with the axes (frame, band)."""
        return f"{self.format_bands(np.any(is_selected, axis=0))} of {self.format_frames(np.any(is_selected, axis=1))}"
