"""The result of cataloging a source. Importing it does not load the code that builds one."""

from collections.abc import Sequence
from dataclasses import dataclass

from geoload.catalog.discovery.entries import FileEntry, SceneFields
from geoload.model.layer import Layer
from geoload.model.scenes import Scenes
from geoload.raster.frame import DecodeOptions, Frame
from geoload.utils.types import Array, IntArray


@dataclass(frozen=True, kw_only=True)
class LayerFrames:
    """A layer, with everything that is needed to decode its frames from their files."""

    layer: Layer
    decode_options: DecodeOptions
    frames: Sequence[Frame]
    digests: Array  # uint8 (frame, 16): the hash of everything that determines each frame's tiles.
    block_shapes: IntArray  # (frame, 2): the height and width that one block of the files covers.
    is_remote: bool
    declares_nodata: bool  # Whether the config has the key `nodata`, whose value may be `none`.


@dataclass(frozen=True, kw_only=True)
class Catalog:
    """The scenes and layers of a source that consists of files."""

    name: str
    scenes: Scenes
    layers: dict[str, LayerFrames]
    notes: list[str]
    scene_fields: SceneFields
    entries: list[FileEntry]  # The files of the first layer.
