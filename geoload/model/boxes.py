"""Rectangles of whole pixels, one at a time as a `Box`, or many as a box table.

A box table is an integer array of shape (box, 4). Index its columns by name, as in `boxes[:, TOP_LEFT]`.
"""

from typing import NamedTuple

import numpy as np

from geoload.utils.types import Array, Shape

TOP = 0
LEFT = 1
BOTTOM = 2
RIGHT = 3
TOP_LEFT = slice(TOP, LEFT + 1)  # the first row and column
BOTTOM_RIGHT = slice(BOTTOM, RIGHT + 1)  # the row and column just past the end


def get_box_shapes(boxes: Array) -> Array:
    """Return the height and width of each box of a box table, with shape (box, 2)."""
    shapes: Array = boxes[:, BOTTOM_RIGHT] - boxes[:, TOP_LEFT]
    return shapes


def intersect_box_tables(first: Array, second: Array) -> Array:
    """Return the intersection of each pair of boxes. An empty one has a side of 0, and is inside `second`."""
    starts = second[..., TOP_LEFT]
    stops = second[..., BOTTOM_RIGHT]
    return np.concatenate([first[..., TOP_LEFT].clip(starts, stops), first[..., BOTTOM_RIGHT].clip(starts, stops)], -1)


class Box(NamedTuple):
    """A rectangle of pixels. `top` and `left` are inclusive, and `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def top_left(self) -> tuple[int, int]:
        return self.top, self.left

    @property
    def shape(self) -> Shape:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    def intersect(self, other: "Box") -> "Box | None":
        """Return the intersection with `other`, or None if it is empty."""
        top = max(self.top, other.top)
        left = max(self.left, other.left)
        bottom = min(self.bottom, other.bottom)
        right = min(self.right, other.right)
        if top >= bottom or left >= right:
            return None
        return Box(top, left, bottom, right)

    def expand(self, margin: int) -> "Box":
        """Return this box with `margin` more pixels on each side."""
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def subtract(self, other: "Box") -> list["Box"]:
        """Return up to four disjoint boxes that cover the pixels outside `other`."""
        overlap = other.intersect(self)
        if overlap is None:
            return [self]
        remainders = (
            self._replace(bottom=overlap.top),
            overlap._replace(left=self.left, right=overlap.left),
            overlap._replace(left=overlap.right, right=self.right),
            self._replace(top=overlap.bottom),
        )
        return [box for box in remainders if box.area]

    def bisect(self) -> list["Box"]:
        """Return the two halves that result from dividing the longer side."""
        height, width = self.shape
        if height > width:
            first_half = self._replace(bottom=self.top + height // 2)
        else:
            first_half = self._replace(right=self.left + width // 2)
        return [first_half, *self.subtract(first_half)]

    def get_slices_in(self, outer: "Box") -> tuple[slice, slice, slice]:
        """Return the slices that select this box from a (band, y, x) array that covers `outer`."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        columns = slice(self.left - outer.left, self.right - outer.left)
        return slice(None), rows, columns

    def list_cells(self, size: Shape) -> list["Box"]:
        """Return the cells that this box overlaps, in a regular grid of cells of `size` that starts at pixel (0, 0)."""
        height, width = size
        return [
            Box(top, left, top + height, left + width)
            for top in range(self.top - self.top % height, self.bottom, height)
            for left in range(self.left - self.left % width, self.right, width)
        ]
