"""Selecting the dates of a time series that a sample holds."""

from collections.abc import Sequence

import numpy as np

from geoload.errors import LayoutError
from geoload.model.layer import Layer, Series
from geoload.model.scenes import Scenes
from geoload.model.windows import Windows
from geoload.utils.formatting import format_date, format_list
from geoload.utils.types import Array, FloatArray, IntArray

_MAX_LISTED_DATES = 4


class DateSelection:
    """Selects `step_count` evenly spaced dates of each scene, including the first and the last.

    A scene with fewer dates is padded at its end.
    """

    def __init__(self, series: Series, step_count: int) -> None:
        self.series = series
        self.step_count = step_count

    def get_frame_windows(self, windows: Windows) -> Windows:
        """Return `step_count` consecutive windows on the layer's frames for each of `windows`, which lie on scenes."""
        frame_indices, is_padding = self._select_frames(windows.scene_indices)
        height, _ = windows.size
        frame_windows = windows.repeat_each(self.step_count)
        frame_windows.scene_indices[:] = frame_indices.ravel()
        # A window that lies entirely above its frame reads as missing.
        frame_windows.rows[is_padding.ravel()] = -height
        return frame_windows

    def get_times(self, scene_indices: IntArray) -> FloatArray:
        """Return the POSIX seconds of the selected dates as (scene, step), with NaN for padding."""
        frame_indices, is_padding = self._select_frames(scene_indices)
        return np.where(is_padding, np.nan, self.series.times[frame_indices])

    def _select_frames(self, scene_indices: IntArray) -> tuple[IntArray, Array]:
        """Return the frame index of each step, and a mask that is True for padding. Both are (scene, step)."""
        scene_indices = scene_indices[:, None]
        first_frames = self.series.frame_offsets[scene_indices]
        date_counts = self.series.frame_offsets[scene_indices + 1] - first_frames
        last_dates = date_counts - 1
        steps = np.arange(self.step_count)
        evenly_spaced_dates = np.round(steps * last_dates / max(self.step_count - 1, 1))
        date_indices = np.where(date_counts > self.step_count, evenly_spaced_dates, steps)
        return first_frames + np.minimum(date_indices, last_dates).astype(np.int64), date_indices > last_dates


def select_dates(
    layers: Sequence[Layer], scenes: Scenes, step_count: int | None, scene_index: int | None
) -> DateSelection | None:
    """Return the dates of a sample key that stacks the bands of `layers`, or None if no layer is a time series.

    Without `step_count`, all dates are selected: those of `scene_index`, or else as many as every scene has.
    """
    series_layers = [layer for layer in layers if layer.series]
    if not series_layers:
        return None
    first_layer, *other_layers = series_layers
    series = first_layer.series
    assert series
    for layer in other_layers:
        if not _has_same_dates(layer, series):
            raise LayoutError(
                f"Layers {first_layer.name!r} and {layer.name!r} have different dates, so their bands cannot be "
                f"stacked. Use the separate sample key {layer.name!r} instead."
            )
    if step_count is None and scene_index is not None:
        step_count = int(series.frame_offsets[scene_index + 1] - series.frame_offsets[scene_index])
    return DateSelection(series, step_count or _get_common_date_count(first_layer.name, series, scenes))


def _has_same_dates(layer: Layer, series: Series) -> bool:
    return (
        layer.series is not None
        and np.array_equal(layer.series.times, series.times)
        and np.array_equal(layer.series.scene_indices, series.scene_indices)
    )


def _get_common_date_count(layer_name: str, series: Series, scenes: Scenes) -> int:
    """Return the number of dates that every scene has. Raise `LayoutError` if the scenes differ."""
    date_counts = np.diff(series.frame_offsets)
    shortest_scene = int(date_counts.argmin())
    longest_scene = int(date_counts.argmax())
    if date_counts[shortest_scene] == date_counts[longest_scene]:
        return int(date_counts[0])
    missing_times = set(series.times[series.get_frame_slice(longest_scene)])
    missing_times -= set(series.times[series.get_frame_slice(shortest_scene)])
    raise LayoutError(
        f"Layer {layer_name!r}: scene {scenes.ids[shortest_scene]!r} has {date_counts[shortest_scene]} dates and "
        f"{scenes.ids[longest_scene]!r} has {date_counts[longest_scene]}; it lacks "
        f"{format_list(map(format_date, sorted(missing_times)), _MAX_LISTED_DATES)}. "
        "Add the files, or pass `steps=N` to take N dates of each scene and pad the shorter series."
    )
