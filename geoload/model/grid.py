"""The pixel grid of a scene or a window."""

from dataclasses import dataclass

from affine import Affine

from geoload.model.boxes import Box
from geoload.model.control_points import ControlPoints
from geoload.model.fingerprints import Fingerprint


@dataclass(frozen=True, kw_only=True)
class Grid:
    """The size and georeferencing of a raster.

    Attributes:
        crs: An authority code or WKT, or None if the file has no georeferencing.
        transform: The affine transform from column and row to coordinates in `crs`.
        height: The number of rows.
        width: The number of columns.
        control_points: The GCPs or RPCs of a raster that has no geotransform, or None. With them, `transform` is the
            identity, except in the computation of splits.
    """

    crs: str | None
    transform: Affine
    height: int
    width: int
    control_points: ControlPoints | None = None

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def is_georeferenced(self) -> bool:
        """Whether `transform` gives map coordinates. It does not for a plain image, or with control points."""
        return (self.crs is not None and not self.control_points) or not self.transform.is_identity

    def get_fingerprint(self) -> Fingerprint:
        """Return the JSON values that identify this grid."""
        return [self.crs, self.transform[:6], self.height, self.width]
