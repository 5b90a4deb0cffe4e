"""Windows: the rectangles of scenes that samples and tiles are read from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from geoload.errors import ArgumentError
from geoload.model.boxes import Box
from geoload.utils.types import Array, IntArray, Shape
from geoload.utils.validation import validate_int

MAX_WINDOW_SIDE = 32_768

# The columns of `Windows.locations`.
LOCATION_SCENE = 0
LOCATION_ROW = 1
LOCATION_COLUMN = 2
LOCATION_ORIGIN = slice(LOCATION_ROW, LOCATION_COLUMN + 1)


@dataclass(frozen=True)
class Windows:
    """Rectangles of one size, which may overhang their scenes. The properties are views of `locations`."""

    locations: IntArray  # (window, 3): scene index, row, column
    size: Shape
    clip_boxes: IntArray | None = None  # a box table in scene pixels. Outside its box, a window has no data.
    # (window, 2): the height and width of the part of each window that is read. A tile source may omit the rest.
    extents: IntArray | None = None

    @classmethod
    def from_origins(
        cls, scene_indices: IntArray, origins: IntArray, size: Shape, clip_boxes: IntArray | None = None
    ) -> Self:
        """Create windows from scene indices of shape (window,) and origins of shape (window, 2)."""
        return cls(np.column_stack([scene_indices, origins]), size, clip_boxes)

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, selection: slice | Array) -> "Windows":
        clip_boxes = None if self.clip_boxes is None else self.clip_boxes[selection]
        extents = None if self.extents is None else self.extents[selection]
        return Windows(self.locations[selection], self.size, clip_boxes, extents)

    def repeat_each(self, count: int) -> "Windows":
        """Return `count` consecutive copies of each window."""
        return self[np.arange(len(self)).repeat(count)]

    def get_extents(self) -> IntArray:
        """Return the height and width (window, 2) of the part of each window that is read."""
        return np.tile(self.size, (len(self), 1)) if self.extents is None else self.extents

    def shrink_to_extents(self) -> "Windows":
        """Return these windows with the smallest size that holds their extents."""
        if self.extents is None:
            return self
        height, width = self.extents.max(axis=0).tolist()
        return replace(self, size=(height, width))

    @property
    def scene_indices(self) -> IntArray:
        """The index of each window's scene, or of its frame where windows address a time series."""
        return self.locations[:, LOCATION_SCENE]

    @property
    def rows(self) -> IntArray:
        return self.locations[:, LOCATION_ROW]

    @property
    def columns(self) -> IntArray:
        return self.locations[:, LOCATION_COLUMN]

    @property
    def origins(self) -> IntArray:
        """The row and column of each window's top left pixel, with shape (window, 2)."""
        return self.locations[:, LOCATION_ORIGIN]

    def get_visible_boxes(self) -> IntArray:
        """Return the box table of the part of each window that is inside its clip box, in the window's pixels."""
        if self.clip_boxes is None:
            return np.tile((0, 0, *self.size), (len(self), 1))
        visible_boxes: IntArray = (self.clip_boxes - np.tile(self.origins, 2)).clip(0, (*self.size, *self.size))
        return visible_boxes

    def iter_clipped_slices(self) -> Iterator[tuple[int, tuple[slice, slice]]]:
        """Yield a window index with row and column slices, for each strip of a window outside its clip box."""
        if self.clip_boxes is None:
            return
        window_box = Box(0, 0, *self.size)
        visible_boxes = self.get_visible_boxes()
        is_clipped = (visible_boxes != window_box).any(axis=1)
        for window_index in np.flatnonzero(is_clipped).tolist():
            for strip in window_box.subtract(Box(*visible_boxes[window_index].tolist())):
                yield window_index, (slice(strip.top, strip.bottom), slice(strip.left, strip.right))


def validate_window_shape(name: str, value: object) -> Shape:
    """Return the height and width that the argument `name` gives, as one integer or as a pair."""
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise ArgumentError(f"{name} is {value!r}. Pass one number, or (height, width).")
    height, width = sides
    return validate_int(name, height, 1, MAX_WINDOW_SIDE), validate_int(name, width, 1, MAX_WINDOW_SIDE)
