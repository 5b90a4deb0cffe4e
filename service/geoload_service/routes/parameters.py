"""The parameters and OpenAPI declarations that several routes share."""

from typing import Annotated, Any

from fastapi import HTTPException, Query
from fastapi.responses import Response

from geoload.backends.service.messages import MAX_CHANNELS
from geoload.model.layer import Layer
from geoload.model.types import NormalizationMode

LayerName = Annotated[str, Query(description="A layer's name. `image` also selects the first layer.")]
BandNames = Annotated[
    list[str] | None, Query(description="Names, repeated or joined by commas.", examples=[["B04", "B03", "B02"]])
]
StretchMode = Annotated[
    NormalizationMode,
    Query(
        description="The values that are black and white: the mean minus and plus two standard deviations, the minimum "
        "and maximum, or the 2nd and 98th percentile. `none` and `raw` keep 8-bit values, and are `minmax` for others."
    ),
]
StretchLimit = Annotated[
    float | None,
    Query(ge=-1e38, le=1e38, description="A value in physical units that replaces the limit from `normalize`."),
]
DateIndex = Annotated[int, Query(ge=0, description="For a time series, the date's index in its scene.")]


def parse_band_names(layer: Layer, query_values: list[str] | None) -> list[str] | None:
    """Return the band names in a `bands` query. A value is split at commas unless it is the name of a band."""
    if query_values is None:
        return None
    band_names = []
    for value in query_values:
        band_names += [value] if layer.has_band(value) else value.split(",")
    if len(band_names) > MAX_CHANNELS:
        raise HTTPException(
            413, f"`bands` has {len(band_names):,} names, and the limit is {MAX_CHANNELS:,}. Request fewer bands."
        )
    return band_names


def describe_file_response(media_type: str, description: str) -> dict[str, Any]:
    """Return the keyword arguments that declare, in the OpenAPI document, that a route responds with a file."""
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"response_class": Response, "responses": {200: {"description": description, "content": content}}}
