"""`Warps`: where the pixels of zoomed, rotated or flipped samples come from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from geoload.batching.augmentation import get_d4_matrices
from geoload.kernels.resampling.mappings import (
    HALF,
    MAPPING_COLUMN_COUNT,
    ONE,
    RADIUS,
    X_ORIGIN,
    X_PER_COLUMN,
    X_PER_ROW,
    Y_ORIGIN,
    Y_PER_COLUMN,
    Y_PER_ROW,
)
from geoload.model.windows import Windows
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import FloatArray, IntArray, Shape

# These columns of a mapping form the matrix [[a, b, c], [d, e, f]] of an affine, in rasterio's order.
AFFINE_COLUMNS = [X_PER_COLUMN, X_PER_ROW, X_ORIGIN, Y_PER_COLUMN, Y_PER_ROW, Y_ORIGIN]
_CORNER_FROM_CENTER = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_CENTER_FROM_CORNER = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])


@dataclass(frozen=True)
class Warps:
    """The geometry of some samples. `kernels.resampling.mappings` defines its meaning.

    Attributes:
        source_windows: The part of its scene that each sample reads.
        mappings: The table of mappings from each sample's pixels to those of its source window.
        visible_boxes: The boxes (sample, box, 4) of each source window that the sample may show, in that window's
            pixels. They are disjoint and within the window's extent. Unused boxes are empty.
    """

    source_windows: Windows
    mappings: IntArray
    visible_boxes: IntArray

    @classmethod
    def from_d4_codes(cls, windows: Windows, d4_codes: IntArray | None) -> Self:
        """Return the warps that only flip or transpose `windows`. Their radius is 0, since they need no filter."""
        if d4_codes is None:
            d4_codes = np.zeros(len(windows), np.int64)
        matrices = get_d4_matrices(windows.size) @ _CORNER_FROM_CENTER
        mapping_by_code = create_mappings(np.rint(matrices[:, :2] * ONE), 0)
        return cls(windows, mapping_by_code[d4_codes], windows.get_visible_boxes()[:, None])

    @property
    def is_filtered(self) -> bool:
        """Whether images are interpolated. Otherwise each pixel is a copy of one source pixel."""
        return bool(self.mappings[0, RADIUS])

    def compute_matrices(self) -> FloatArray:
        """Return the 3 x 3 matrix that maps each sample's (x, y, 1) to its source window's, from corner to corner."""
        matrices: FloatArray = np.tile(np.eye(3), (len(self.mappings), 1, 1))
        matrices[:, :2] = self.mappings[:, AFFINE_COLUMNS].reshape(-1, 2, 3) / ONE
        matrices @= _CENTER_FROM_CORNER
        return matrices


def create_mappings(affines: FloatArray | IntArray, radii: IntArray | int) -> IntArray:
    """Return a table of mappings from fixed-point `affines` (sample, 2, 3) and `radii`."""
    mappings = np.empty((len(affines), MAPPING_COLUMN_COUNT), np.int64)
    mappings[:, AFFINE_COLUMNS] = affines.reshape(-1, len(AFFINE_COLUMNS))
    mappings[:, RADIUS] = radii
    return mappings


def find_tap_boxes(affines: IntArray, radii: IntArray, size: Shape) -> IntArray:
    """Return the box table of the taps of all pixels, for fixed-point `affines` (sample, 2, 3)."""
    height, width = size
    corners = np.array([[0, width - 1, 0, width - 1], [0, 0, height - 1, height - 1], [1, 1, 1, 1]])
    positions = (affines @ corners)[:, ::-1]  # (sample, y or x, corner)
    starts = (positions.min(axis=2) - radii[:, None] + HALF) // ONE
    last_starts = (positions.max(axis=2) - radii[:, None] + HALF) // ONE
    stops = last_starts + ceil_div(2 * radii[:, None], ONE)
    return np.hstack([starts, stops])
