"""The JSON that the service and its client send each other, and the limits on it."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from geoload.model.layer import MAX_TIME_STEP_COUNT
from geoload.model.types import Compression, NormalizationMode
from geoload.utils.types import Shape

MAX_WINDOWS = 16_384  # The number of windows in one request.
MAX_SERVED_SIDE = 8192
MAX_CHANNELS = 8192
MAX_PAGE_SIZE = 10_000  # The number of scenes in one response.
_MIN_PLANE_BYTES = 256  # The server needs some memory even for a tiny plane.

Coordinate = Annotated[int, Field(ge=-(2**32), le=2**32)]
Side = Annotated[int, Field(ge=1, le=MAX_SERVED_SIDE)]


class BatchRequest(BaseModel):
    """The windows and the fields of a batch."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"windows": [[0, 0, 0], [0, 100, 37]], "height": 64, "width": 64}]},
    )

    windows: list[tuple[Coordinate, Coordinate, Coordinate]] = Field(
        min_length=1,
        max_length=MAX_WINDOWS,
        description="Scene index (with `packed`: frame), row and column of each window.",
    )
    height: Side
    width: Side
    layer: str = Field("image", description="With `packed`: the one layer to send.")
    layers: list[str] | None = Field(
        None, max_length=256, description="Without `packed`: the additional layers to send. Default: all."
    )
    steps: int | None = Field(
        None, ge=1, le=MAX_TIME_STEP_COUNT, description="Of a time series: how many evenly spaced dates."
    )
    bands: list[str | None] | None = Field(None, max_length=MAX_CHANNELS, description="null is a channel of zeros.")
    normalize: NormalizationMode | dict[str, Any] = Field("zscore", description="A mode, or `mean`, `std` and `units`.")
    packed: bool = Field(False, description="Send the raw values, for the client to normalize.")
    values: bool = Field(True, description="With `packed`: false sends only validity.")
    compression: Compression = Field("none", description="Send the file as Blosc frames, each followed by its CRC32C.")


class SceneJson(BaseModel):
    """One scene. `scale` and `offset` are (date, band) for each layer, with one row where it has no dates."""

    index: int
    id: str
    crs: str | None
    height: int
    width: int
    transform: tuple[float, float, float, float, float, float]
    scale: dict[str, list[list[float]]]
    offset: dict[str, list[list[float]]]
    times: dict[str, list[float]] = Field(description="POSIX seconds, for each layer that is a time series.")
    label: int | float | list[bool] | None


class ScenePage(BaseModel):
    """One page of the list of a dataset's scenes."""

    total: int
    next: int | None = Field(description="The `start` of the next page; null on the last.")
    scenes: list[SceneJson]


class Percentiles(BaseModel):
    """The 2nd and 98th percentile of each band, in physical units; null for a band without data."""

    low: list[float | None]
    high: list[float | None]


def estimate_window_bytes(band_count: int, size: Shape, item_bytes: int) -> int:
    """Return the number of bytes that one window counts toward the size limit of a response."""
    height, width = size
    return band_count * max(height * width * item_bytes, _MIN_PLANE_BYTES)
