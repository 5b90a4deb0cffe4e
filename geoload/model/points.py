"""Points that samples are centered on."""

from typing import NamedTuple

from geoload.model.scenes import SceneLabels
from geoload.utils.types import Array


class LabeledPoints(NamedTuple):
    """The rows of a points file."""

    path: str
    crs: str | None
    geometries: Array  # There is one shapely geometry for each row.
    labels: SceneLabels | None  # They have one value for each row.
