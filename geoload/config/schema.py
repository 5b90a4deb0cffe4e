"""The validation of a config's keys, with the checks that need no file. Each schema converts to a class of `model`."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from geoload.config.location import ConfigKey
from geoload.config.model import Area, Config, LayerConfig, Quality
from geoload.formats.suffixes import VECTOR_SUFFIXES
from geoload.model.band_names import normalize_band_name
from geoload.model.formula import list_formula_bands
from geoload.model.types import LabelKind, LayerKind, Resampling

_RESERVED_SAMPLE_KEYS = ("valid", "label", "scene", "origin", "transform", "time")
_LABEL_LAYER_NAME_PATTERN = "label|mask|target|truth|class"
_YAML_CONSTANTS = {"null": None, "none": None, "~": None, ".nan": "nan", ".inf": "inf", "-.inf": "-inf"}
_STAC_ONLY_KEYS = ("assets", "series_by")
_VECTOR_ONLY_KEYS = ("background", "table", "all_touched", "encoding")
_RASTER_ONLY_KEYS = (
    "stac",
    "preset",
    "exclude",
    "scale",
    "offset",
    "nodata",
    "quality",
    "derive",
    "resampling",
    "pages",
)
_NON_CATEGORICAL_KEYS = ("preset", "scale", "offset", "derive")


class InvalidKeyError(ValueError):
    """A validator's error. `key` is the invalid key, relative to the model or field that was validated."""

    def __init__(self, message: str, *key: str) -> None:
        super().__init__(message)
        self.key = key


def _wrap_string(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _wrap_scalar(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _apply_to_all_bands(value: object) -> object:
    return value if isinstance(value, dict) else {"*": value}


def _convert_yaml_constant(value: object) -> object:
    """Convert YAML's spellings of null, NaN and infinity, which the loader leaves as text."""
    if isinstance(value, str):
        return _YAML_CONSTANTS.get(value.lower(), value)
    return value


# Pydantic evaluates these aliases at run time.
Text = Annotated[str, Field(min_length=1)]
TextList = Annotated[list[Text], BeforeValidator(_wrap_string), Field(min_length=1)]
FiniteNumber = Annotated[float, Field(allow_inf_nan=False)]
ColumnReference = Annotated[str, Field(pattern=r"^\{[^{}]+\}$")]  # `{name}` names a column of the `scenes` table.
Nodata = Annotated[int | float | ColumnReference | None, BeforeValidator(_convert_yaml_constant)]
NodataList = Annotated[list[Nodata], BeforeValidator(_wrap_scalar), Field(min_length=1)]
Classes = Annotated[list[Text] | dict[Text, Text], Field(min_length=1)]
LayerName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]


class Schema(BaseModel):
    """An immutable model that rejects unknown keys."""

    # Validators are built on first use, because most commands validate few of the models.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class QualitySchema(Schema):
    """Validates the keys of `Quality`."""

    band: Text | None = None
    files: TextList | None = None
    drop: Annotated[list[FiniteNumber], BeforeValidator(_wrap_string)] = []
    bits: Annotated[list[Annotated[int, Field(ge=0, le=62)]], BeforeValidator(_wrap_string)] = []
    optional: bool = False

    @model_validator(mode="after")
    def _check_required_keys(self) -> Self:
        if bool(self.band) == bool(self.files):
            raise InvalidKeyError("needs either `band` or `files`. Set exactly one of them.")
        if not self.drop and not self.bits:
            raise InvalidKeyError("masks nothing. Add `drop: [values]` or `bits: [numbers]`.")
        return self


class LayerSchema(Schema):
    """Validates the keys of `LayerConfig`."""

    files: TextList | None = None
    stac: Text | None = None
    assets: TextList | None = None
    series_by: Text | None = None
    kind: LayerKind | None = None
    preset: Text | None = None
    bands: TextList | None = None
    exclude: TextList | None = None
    scale: Annotated[dict[str, FiniteNumber | ColumnReference], BeforeValidator(_apply_to_all_bands)] = {}
    offset: Annotated[dict[str, FiniteNumber | ColumnReference], BeforeValidator(_apply_to_all_bands)] = {}
    nodata: Annotated[dict[str, NodataList], BeforeValidator(_apply_to_all_bands)] = {}
    quality: Annotated[QualitySchema | None, BeforeValidator(_convert_yaml_constant)] = None
    derive: dict[Text, Text] = {}
    resampling: Resampling | None = None
    share_stats: Text | None = None
    pages: Literal["first", "bands"] | None = None
    classes: Classes | None = None
    ignore: Annotated[list[Text], BeforeValidator(_wrap_string)] = []
    burn: Text | None = None
    attribute: Text | None = None
    background: Text | None = None
    table: Text | None = None
    all_touched: bool = False
    encoding: Text | None = None

    def to_layer_config(self) -> LayerConfig:
        values = dict(self)
        if self.quality:
            values["quality"] = Quality(**dict(self.quality))
        return LayerConfig(**values, explicit_keys=frozenset(self.model_fields_set))

    @field_validator("bands")
    @classmethod
    def _check_unique_bands(cls, bands: list[str]) -> list[str]:
        if len({normalize_band_name(band) for band in bands}) < len(bands):
            raise ValueError("two bands have the same name; band names must be unique")
        return bands

    @field_validator("derive")
    @classmethod
    def _check_formulas(cls, formulas: dict[str, str]) -> dict[str, str]:
        for name, formula in formulas.items():
            try:
                bands = list_formula_bands(formula)
            except ValueError as error:
                raise InvalidKeyError(f"{error}.", name) from None
            if not bands:
                raise InvalidKeyError("uses no band. In `bands`, give the bands names that start with a letter.", name)
        return formulas

    @model_validator(mode="after")
    def _check_key_combinations(self) -> Self:
        layer = self.to_layer_config()
        if bool(layer.files) == bool(layer.stac):
            raise InvalidKeyError("needs either `files` or `stac`. Set exactly one of them.")
        if not layer.stac:
            _reject_keys(layer, _STAC_ONLY_KEYS, "applies only with `stac`")
        if layer.is_vector:
            _check_vector_keys(layer)
        else:
            _check_raster_keys(layer)
        return self


class AreaSchema(Schema):
    """Validates the keys of `Area`."""

    area: Text


class ConfigSchema(Schema):
    """Validates the keys of `Config`."""

    name: str | None = None
    root: Text | None = None
    layers: Annotated[dict[LayerName, LayerSchema], Field(min_length=1)]
    scenes: Text | None = None
    classes: Classes | None = None
    label_kind: LabelKind | None = None
    crs: Text | None = None
    resolution: Annotated[
        list[Annotated[FiniteNumber, Field(gt=0)]] | None,
        BeforeValidator(_wrap_string),
        Field(min_length=1, max_length=2),
    ] = None
    split: Annotated[dict[Text, Text | AreaSchema], Field(min_length=1)] | None = None
    mosaic: bool = False
    stats: Literal["sampled", "exact"] = "sampled"

    def to_config(self) -> Config:
        values = dict(self)
        values["layers"] = {name: layer.to_layer_config() for name, layer in self.layers.items()}
        if self.split:
            values["split"] = {
                name: Area(setting.area) if isinstance(setting, AreaSchema) else setting
                for name, setting in self.split.items()
            }
        return Config(**values)

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        for index, (name, layer) in enumerate(self.to_config().layers.items()):
            if index == 0:
                _check_first_layer(name, layer)
            else:
                _check_extra_layer(name, layer)
            if name in _RESERVED_SAMPLE_KEYS or name.endswith("_time"):
                raise InvalidKeyError(
                    "this name is a reserved sample key. Rename the layer (labels are `mask`).", "layers", name
                )
            _check_keys_for_kind(name, layer)
        return self


def get_model_type(key: ConfigKey) -> type[Schema] | None:
    """Return the model of the mapping at `key`, or None if the user chooses that mapping's keys."""
    match key:
        case ():
            return ConfigSchema
        case ("layers", _):
            return LayerSchema
        case ("layers", _, "quality"):
            return QualitySchema
    return None


def _check_vector_keys(layer: LayerConfig) -> None:
    if layer.burn and layer.attribute:
        raise InvalidKeyError("cannot be combined with `attribute`. Remove one of them.", "burn")
    if layer.attribute and not layer.background:
        raise InvalidKeyError(
            "needs `background`, for the pixels that no feature covers. Add `background: ignore` if those pixels "
            "are unlabeled, or else name their class.",
            "attribute",
        )
    _reject_keys(layer, _RASTER_ONLY_KEYS, "does not apply to vector files")


def _check_raster_keys(layer: LayerConfig) -> None:
    if any(pattern.lower().endswith(VECTOR_SUFFIXES) for pattern in layer.files or []):
        raise InvalidKeyError("names vector files. Add `burn: 1`, or `attribute: NAME` with `background`.", "files")
    _reject_keys(layer, _VECTOR_ONLY_KEYS, "applies only to vector files")


def _check_first_layer(name: str, layer: LayerConfig) -> None:
    if layer.resolve_kind(name) != "image" or layer.is_vector or name == "mask":
        raise InvalidKeyError(
            "the first layer defines the grid of each scene. Put a layer of imagery first.", "layers", name
        )


def _check_extra_layer(name: str, layer: LayerConfig) -> None:
    if name == "image":
        raise InvalidKeyError(
            "a sample needs this name for the first layer. Put it first, or rename it.", "layers", name
        )
    is_image_by_default = not layer.kind and layer.resolve_kind(name) == "image"
    # The name `label` is reported as a reserved sample key instead.
    if is_image_by_default and name != "label" and re.search(_LABEL_LAYER_NAME_PATTERN, name, re.IGNORECASE):
        raise InvalidKeyError(
            "would be normalized as imagery. Set its `kind`: classes, values or image.", "layers", name
        )


def _check_keys_for_kind(name: str, layer: LayerConfig) -> None:
    if layer.resolve_kind(name) != "classes":
        _reject_keys(layer, ("classes",), "applies only to `kind: classes`", "layers", name)
        return
    _reject_keys(layer, _NON_CATEGORICAL_KEYS, "does not apply to classes", "layers", name)
    if layer.resampling not in (None, "nearest", "mode"):
        raise InvalidKeyError(
            "would interpolate between class values. Use nearest or mode.", "layers", name, "resampling"
        )


def _reject_keys(layer: LayerConfig, keys: tuple[str, ...], reason: str, *parent_key: str) -> None:
    """Raise `InvalidKeyError` for the first of `keys` that `layer` sets explicitly."""
    for key in keys:
        if key in layer.explicit_keys:
            raise InvalidKeyError(f"{reason}. Remove it.", *parent_key, key)
