"""Layers: named bands of one dtype, such as an image or a label mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geoload.errors import ArgumentError
from geoload.model.band_names import normalize_band_name
from geoload.model.scenes import Scenes
from geoload.model.types import LayerKind
from geoload.utils.columnar import broadcast_uniform_rows, collapse_uniform_rows
from geoload.utils.formatting import format_date, format_suggestion
from geoload.utils.types import Array, FloatArray, IntArray

ZERO_BAND = -1  # the band index of a channel of zeros, which `bands=` requests as None
MAX_TIME_STEP_COUNT = 10_000  # the largest `steps` argument
NO_SHARED_STATS = "none"  # the value of `share_stats` that keeps a layer's statistics separate


@dataclass(frozen=True, eq=False)
class Series:
    """The dates of a time series. Its frames are ordered by scene, and then by date."""

    scene_indices: IntArray  # (frame,)
    times: FloatArray  # (frame,): POSIX seconds

    @cached_property
    def frame_offsets(self) -> IntArray:
        """The index of each scene's first frame, followed by the number of frames."""
        return np.concatenate([[0], np.bincount(self.scene_indices).cumsum()])

    def get_frame_slice(self, scene_index: int) -> slice:
        """Return the range of a scene's frames."""
        return slice(*self.frame_offsets[scene_index : scene_index + 2])


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer:
    """Named bands of one dtype. A physical value is `raw * scale + offset`.

    A frame is one scene, or in a time series one date of a scene.

    Attributes:
        name: The layer's key in a sample.
        bands: The band names.
        dtype: The dtype of the raw values in the source files.
        scale: The scale, with shape (frame, band).
        offset: The offset, with shape (frame, band).
        exact_stats: Whether statistics count every tile, and not a sample of them.
        kind: `"image"`, or `"classes"` or `"values"` for labels.
        classes: The class names, or None if the integers are kept or the layer has no classes.
        series: The dates of a time series, or None.
        share_stats: The layer whose statistics this one uses, `"none"`, or None to decide by bands and units.
        sensor: The sensor that the file names identify, or None.
        formulas: The formula of each derived band, or None if a store does not record them.
    """

    name: str
    bands: list[str]
    dtype: np.dtype[Any]
    scale: FloatArray
    offset: FloatArray
    exact_stats: bool = False
    kind: LayerKind = "image"
    classes: list[str] | None = None
    series: Series | None = None
    share_stats: str | None = None
    sensor: str | None = None
    formulas: dict[str, str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", broadcast_uniform_rows(self.scale))
        object.__setattr__(self, "offset", broadcast_uniform_rows(self.offset))

    def __repr__(self) -> str:
        return f"Layer(name={self.name!r}, bands={self.bands}, dtype={self.dtype})"

    @cached_property
    def is_scaled(self) -> Array:
        """For each band, whether a scale or offset applies in any frame."""
        has_scale = (collapse_uniform_rows(self.scale) != 1).any(axis=0)
        has_offset = collapse_uniform_rows(self.offset).any(axis=0)
        return np.asarray(has_scale | has_offset)

    def get_frames(self, scenes: Scenes) -> Scenes:
        """Return the frames as separate scenes, which is how they are tiled and stored."""
        if self.series is None:
            return scenes
        scene_indices = self.series.scene_indices
        frame_ids = [
            f"{scenes.ids[scene_index]} {format_date(time)}"
            for scene_index, time in zip(scene_indices, self.series.times, strict=True)
        ]
        return Scenes(
            ids=frame_ids,
            crs=[scenes.crs[scene_index] for scene_index in scene_indices],
            shapes=scenes.shapes[scene_indices],
            transforms=scenes.transforms[scene_indices],
            footprints=scenes.footprints,
        )

    def get_frame_slice(self, scene_index: int) -> slice:
        """Return the range of a scene's frames."""
        if self.series:
            return self.series.get_frame_slice(scene_index)
        return slice(scene_index, scene_index + 1)

    def get_frame_index(self, scene_index: int, date_index: int) -> int:
        """Return the frame of one date of a scene. Raise `ArgumentError` if the scene has fewer dates."""
        frames = self.get_frame_slice(scene_index)
        date_count = frames.stop - frames.start
        if date_index >= date_count:
            raise ArgumentError(
                f"There is no date {date_index}. In this scene, layer {self.name!r} has 0 to {date_count - 1}."
            )
        return int(frames.start + date_index)

    def has_band(self, band: str) -> bool:
        return normalize_band_name(band) in self._band_index_by_key

    def get_band_indices(self, bands: Sequence[str | None] | None) -> IntArray:
        """Return the indices of `bands` in their order, with `ZERO_BAND` for None. `bands=None` selects all bands."""
        if bands is None:
            return np.arange(len(self.bands))
        return np.array([self._get_band_index(band) for band in self.validate_bands(bands)])

    def validate_bands(self, bands: object) -> list[str | None]:
        """Return a `bands=` argument as a list. Raise `ArgumentError` unless it is a sequence with a name in it."""
        if isinstance(bands, np.ndarray):
            bands = bands.tolist()
        if isinstance(bands, str) or not isinstance(bands, Sequence) or all(band is None for band in bands):
            raise ArgumentError(f"bands is {bands!r}. Pass a list with at least one name, as in {self.bands[:3]}.")
        return [None if band is None else str(band) for band in bands]

    @cached_property
    def _band_index_by_key(self) -> dict[str, int]:
        return {normalize_band_name(band): index for index, band in enumerate(self.bands)}

    def _get_band_index(self, band: str | None) -> int:
        if band is None:
            return ZERO_BAND
        index = self._band_index_by_key.get(normalize_band_name(band))
        if index is None:
            raise ArgumentError(f"Layer {self.name!r} has no band {band!r}. {format_suggestion(band, self.bands)}")
        return index
