"""The colors and legends of label layers, whose kind is `classes` or `values`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geoload.model.layer import Layer
from geoload.rendering.colors import get_class_colors, get_value_colors
from geoload.rendering.stretch import ContrastStretch
from geoload.utils.types import Array

_MAX_LEGEND_CLASS_COUNT = 40


class LegendEntry(NamedTuple):
    """A color and the class id or physical value that it represents."""

    color: Array
    value: float
    class_name: str = ""  # Empty if the layer does not name its classes.


def colorize_classes(class_ids: Array) -> Array:
    """Return the colors of `class_ids`, along a new last axis. NaN gets the color of class 0."""
    return get_class_colors(np.nan_to_num(class_ids).astype(np.int64))


def colorize_values(values: Array, stretch: ContrastStretch) -> Array:
    """Return the colors of one band of continuous `values`, along a new last axis."""
    return get_value_colors(stretch.compute_intensities(values))


def create_class_legend(layer: Layer, class_ids: Sequence[int]) -> list[LegendEntry]:
    """Return an entry for each of the first 40 `class_ids`."""
    return [
        LegendEntry(get_class_colors(class_id), class_id, layer.classes[class_id] if layer.classes else "")
        for class_id in class_ids[:_MAX_LEGEND_CLASS_COUNT]
    ]


def create_value_legend(stretch: ContrastStretch, entry_count: int) -> list[LegendEntry]:
    """Return `entry_count` evenly spaced entries from the low to the high limit of a single-band `stretch`."""
    limits = (stretch.low.item(), stretch.high.item())
    return [
        LegendEntry(get_value_colors(intensity), float(np.interp(intensity, (0, 1), limits)))
        for intensity in np.linspace(0, 1, entry_count)
    ]
