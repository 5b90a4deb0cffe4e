"""The JSON form of normalization parameters. Its keys are stored, and its class names are OpenAPI schema names."""

from typing import Literal, NotRequired, TypedDict

from geoload.model.types import NormalizationMode

Units = Literal["physical", "raw"]


class SourceDescription(TypedDict, total=False):
    """An image layer that a normalization was used on. A field that is absent or None is not compared."""

    dtype: str
    is_scaled: bool
    band_count: int
    sensor: str | None
    derive: dict[str, str] | None
    scaling: dict[str, list[float] | None]  # the scale and offset of each band, for parameters in raw units


class Normalization(TypedDict):
    """The normalization parameters. A sample's value is `(value - mean[band]) / std[band]`, with `value` in `units`."""

    bands: list[str | None]
    mean: dict[str, float]
    std: dict[str, float]
    units: Units
    mode: NotRequired[NormalizationMode]
    split: NotRequired[str]  # the split whose statistics gave the parameters
    source_numbers: NotRequired[Literal["scaled", "integers", "floats"]]  # the kind of data that gave the parameters
    pixel_size: list[float] | None  # in the units of `crs`; without this key, no pixel size is compared
    crs: NotRequired[str | None]  # None unless all scenes have the same CRS
    ground_pixel_size_range: NotRequired[list[list[float]] | None]  # the smallest and largest [x, y], in meters
    sources: NotRequired[dict[str, SourceDescription]]  # by the layer's key in a sample
    steps: NotRequired[int]  # the dataset's argument, if `image` is a series; the default of `predict`
    check_values: NotRequired[bool]  # False accepts data whose values are implausible for the parameters
    classes: NotRequired[dict[str, list[str]]]  # by the key of each label, so that other data can be checked
    layers: NotRequired[dict[str, "Normalization"]]  # the normalizations of the additional image layers
