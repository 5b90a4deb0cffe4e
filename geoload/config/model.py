"""A validated config. `schema` validates the same keys, and the config reference gives the meaning of each.

These are plain dataclasses, so that a source without a config file does not import pydantic, which would add a fifth
to the time to the first batch.
"""

from dataclasses import dataclass, field
from typing import Literal

from geoload.model.types import LabelKind, LayerKind, Resampling

type Classes = list[str] | dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Quality:
    """A layer's quality mask: its band or files, and the values and bits that mark a pixel as invalid."""

    band: str | None = None
    files: list[str] | None = None
    drop: list[float] = field(default_factory=list)
    bits: list[int] = field(default_factory=list)
    optional: bool = False

    def to_mapping(self) -> dict[str, object]:
        """Return the keys that a config needs to declare this mask: those that do not have their default value."""
        return {key: value for key, value in vars(self).items() if value}


@dataclass(frozen=True, kw_only=True)
class LayerConfig:
    """The keys of one layer.

    `scale` and `offset` map a band name, or a glob of names, to a number. `nodata` maps it to a list of numbers. A
    string in place of a number names a column of the `scenes` table.
    """

    files: list[str] | None = None
    stac: str | None = None
    assets: list[str] | None = None
    series_by: str | None = None
    kind: LayerKind | None = None
    preset: str | None = None
    bands: list[str] | None = None
    exclude: list[str] | None = None
    scale: dict[str, float | str] = field(default_factory=dict)
    offset: dict[str, float | str] = field(default_factory=dict)
    nodata: dict[str, list[int | float | str | None]] = field(default_factory=dict)
    quality: Quality | None = None
    derive: dict[str, str] = field(default_factory=dict)
    resampling: Resampling | None = None
    share_stats: str | None = None
    pages: Literal["first", "bands"] | None = None
    classes: Classes | None = None
    ignore: list[str] = field(default_factory=list)
    burn: str | None = None
    attribute: str | None = None
    background: str | None = None
    table: str | None = None
    all_touched: bool = False
    encoding: str | None = None
    explicit_keys: frozenset[str] = frozenset()  # the keys that a config file sets, even if to their default value

    @property
    def is_vector(self) -> bool:
        return bool(self.burn or self.attribute)

    def resolve_kind(self, name: str) -> LayerKind:
        """Return `kind`, or else the kind that the layer's `name` and its other keys imply."""
        if self.kind:
            return self.kind
        if name == "mask" or self.classes or self.is_vector:
            return "classes"
        return "image"


@dataclass(frozen=True)
class Area:
    """A split that consists of the polygons in a vector file."""

    area: str


@dataclass(frozen=True, kw_only=True)
class Config:
    """The top-level keys of a config. The first of `layers` defines the scenes and their grids."""

    name: str | None = None
    root: str | None = None
    layers: dict[str, LayerConfig]
    scenes: str | None = None
    classes: Classes | None = None
    label_kind: LabelKind | None = None
    crs: str | None = None
    resolution: list[float] | None = None
    split: dict[str, str | Area] | None = None
    mosaic: bool = False
    stats: Literal["sampled", "exact"] = "sampled"
