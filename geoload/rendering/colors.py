"""The colors of classes, values, splits and missing data. A color is (red, green, blue), each from 0 to 1."""

import matplotlib
import numpy as np
from numpy.typing import ArrayLike

from geoload.utils.types import Array

NODATA_COLOR = (1.0, 0.0, 1.0)
# None of these resembles a class color, so splits can be drawn over labels.
_SPLIT_PALETTE = np.array([(0, 1, 1), (1, 1, 0), (1, 1, 1), (0, 0, 0.5), (0.5, 1, 0), (0.4, 0, 0)])
# "tab20" alternates dark and light variants of ten hues. The dark ones, which are easier to distinguish, come first.
_CLASS_PALETTE_ORDER = np.r_[0:20:2, 1:20:2]


def get_class_colors(class_ids: ArrayLike) -> Array:
    """Return the color of each class id, along a new last axis. The palette repeats after 20 classes."""
    palette = np.array(matplotlib.colormaps["tab20"](_CLASS_PALETTE_ORDER))[:, :3]
    return np.asarray(palette[np.asarray(class_ids) % len(palette)])


def get_value_colors(intensities: ArrayLike) -> Array:
    """Return the color of each intensity from 0 to 1, along a new last axis."""
    rgba = matplotlib.colormaps["viridis"](np.asarray(intensities, np.float64))
    return np.asarray(rgba)[..., :3]


def get_split_colors(split_indices: ArrayLike) -> Array:
    """Return the overlay color of each split index, along a new last axis."""
    return np.asarray(_SPLIT_PALETTE[np.asarray(split_indices) % len(_SPLIT_PALETTE)])


def format_css_color(color: Array) -> str:
    """Return `color` as `#rrggbb`."""
    return "#" + bytes(round(255 * channel) for channel in color).hex()
