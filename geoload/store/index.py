"""A store's root metadata, and its index: the small unsharded arrays that describe its scenes, layers and splits."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from pydantic import BaseModel, Field, ValidationError

from geoload.errors import SourceError
from geoload.executors.threads import map_in_threads, run_in_threads
from geoload.model.axes import check_axes
from geoload.model.dataset_description import Description
from geoload.model.layer import Layer, Series
from geoload.model.scenes import Scenes
from geoload.model.splits import Splits
from geoload.model.types import Compression
from geoload.store import FORMAT_VERSION, READABLE_FORMAT_VERSIONS, ROOT_KEY
from geoload.store.array_names import get_axis_prefix as get_axis_prefix
from geoload.store.array_names import get_frame_axis
from geoload.store.arrays import ArraySpec, LayerArrays
from geoload.store.backend import StoreBackend
from geoload.store.shard import CHECKSUM_BYTES, has_valid_checksum
from geoload.utils.columnar import collapse_uniform_rows
from geoload.utils.types import Array

RESTORE_HINT = "Restore the store from a copy, or run the same `geoload tile -o` again."
_EMPTY_SPLIT_HINT = "Change `split` in the source's config, and write the store again."
_MAX_CONCURRENT_COLUMN_READS = 16


class StoreRoot(BaseModel, defer_build=True, validate_by_name=True, serialize_by_alias=True):
    """The `geoload` attribute of the root group."""

    format: int = FORMAT_VERSION
    # This is a hash of the source's version and of the options that the store was written with.
    build_hash: str = Field(validation_alias="recipe", serialization_alias="recipe")
    compression: Compression
    shard_tiles: dict[str, int]  # The number of slots in each shard, by layer.
    index_checksum: str
    description: Description
    file_checksums: dict[str, str] = {}  # By key, of all files but the shards and the root. Format 1 has none.

    @property
    def recipe(self) -> str:
        return self.build_hash


class Column(NamedTuple):
    """An unsharded array with a single chunk."""

    axes: tuple[str, ...]
    values: Array

    @classmethod
    def from_strings(cls, axis: str, strings: Any) -> "Column":
        return cls((axis,), np.array(strings, object))


@dataclass(frozen=True)
class StoreIndex:
    """Everything that opening a store needs besides its root."""

    scenes: Scenes
    layers: dict[str, Layer]
    splits: Splits | None  # It is None if the source declares no splits.

    def to_columns(self) -> dict[str, Column]:
        """Return the arrays that `read_index` reads, by name. Their order determines the checksum."""
        scenes = self.scenes
        columns = {
            "scene": Column.from_strings("scene", scenes.ids),
            "scene_crs": Column.from_strings("scene", [crs or "" for crs in scenes.crs]),
            "scene_shape": Column(("scene", "yx"), scenes.shapes),
            "scene_transform": Column(("scene", "coefficient"), scenes.transforms),
        }
        if self.splits:
            columns["split"] = Column.from_strings("split", self.splits.names)
            columns["split_regions"] = Column(("region", "region_field"), self.splits.table)
        if scenes.labels:
            label_axes = ("scene",) if scenes.labels.values.ndim == 1 else ("scene", "class")
            columns["scene_label"] = Column(label_axes, scenes.labels.values)
        for name, layer in self.layers.items():
            prefix = get_axis_prefix(name, self.layers)
            frame_axis = get_frame_axis(name, self.layers)
            columns[f"{name}_scale"] = _create_band_column(layer.scale, frame_axis, f"{prefix}band")
            columns[f"{name}_offset"] = _create_band_column(layer.offset, frame_axis, f"{prefix}band")
            if layer.series:
                columns[f"{name}_time"] = Column((frame_axis,), layer.series.times)
                columns[f"{prefix}frame_scene"] = Column((frame_axis,), layer.series.scene_indices)
        return columns

    def compute_checksum(self) -> str:
        """Return a checksum over all columns, which detects a column that belongs to another store."""
        crc = 0
        for _, values in self.to_columns().values():
            content = json.dumps(values.tolist()).encode() if values.dtype == object else values.tobytes()
            crc = crc32c(content, crc)
        return f"{crc:08x}"


def read_root(store: StoreBackend) -> StoreRoot:
    """Return the root of a store. Raise `SourceError` if it is unreadable, foreign or of a newer format."""
    try:
        attributes = json.loads(store.read_file(ROOT_KEY))["attributes"]["geoload"]
        if attributes["format"] not in READABLE_FORMAT_VERSIONS:
            raise SourceError(
                f"{store}: has store format {attributes['format']}, and this geoload reads up to {FORMAT_VERSION}. "
                "Upgrade geoload.",
                path=store,
            )
        return StoreRoot.model_validate(attributes, by_name=False)
    except KeyError:
        raise SourceError(
            f"{store}: is a Zarr directory that `geoload tile -o` did not write. Pass GeoTIFFs or a geoload store.",
            path=store,
        ) from None
    except (OSError, ValueError, TypeError, ValidationError) as error:
        raise SourceError(
            f"{store}: its zarr.json cannot be read ({type(error).__name__}). "
            "Restore the store from a copy, or delete it and run `geoload tile -o` again.",
            path=store,
        ) from error


def read_index(store: StoreBackend, root: StoreRoot) -> StoreIndex:
    """Return the index of a store. Raise `SourceError` if it is corrupt or does not belong to `root`."""
    description = root.description
    names = _list_column_names(description)
    arrays = map_in_threads(partial(_read_column, store), names, _MAX_CONCURRENT_COLUMN_READS)
    columns = dict(zip(names, arrays, strict=True))
    interned_crs: dict[str, str | None] = {"": None}  # Scenes in the same CRS share one string object.
    scenes = description.to_scenes(
        columns["scene"].tolist(),
        [interned_crs.setdefault(crs, crs) for crs in columns["scene_crs"].tolist()],
        columns["scene_shape"],
        columns["scene_transform"],
        columns["scene_label"] if description.label else [],
    )
    layers = {name: _create_layer(name, description, columns, len(scenes)) for name in description.layers}
    splits = None
    if description.declares_splits:
        splits = Splits(columns["split"].tolist(), columns["split_regions"], _EMPTY_SPLIT_HINT)
    index = StoreIndex(scenes, layers, splits)
    if index.compute_checksum() != root.index_checksum:
        raise SourceError(f"{store}: its list of scenes fails its checksum. {RESTORE_HINT}", path=store)
    return index


def check_arrays(store: StoreBackend, arrays: LayerArrays, tile_count: int) -> None:
    """Raise if another program has transposed or reshaped one of a layer's arrays."""

    def check_array(spec: ArraySpec) -> None:
        key = f"{spec.name}/zarr.json"
        try:
            metadata = json.loads(store.read_file(key))
            axes = metadata["dimension_names"]
            shape = metadata["shape"]
        except (OSError, ValueError, KeyError) as error:
            raise SourceError(f"{store}/{key}: is missing or corrupt. {RESTORE_HINT}", path=store) from error
        expected_sizes = dict(zip(spec.axes, (tile_count, *spec.tile_shape), strict=True))
        check_axes(f"{store}/{key}", axes, shape, expected_sizes, RESTORE_HINT, store)

    run_in_threads(check_array, arrays, len(arrays))


def _create_band_column(values: Array, frame_axis: str, band_axis: str) -> Column:
    """Return a column for (frame, band) values. It has no frame axis if all frames are equal."""
    if len(collapse_uniform_rows(values)) > 1:
        return Column((frame_axis, band_axis), values)
    return Column((band_axis,), values[0])


def _list_column_names(description: Description) -> list[str]:
    names = ["scene", "scene_crs", "scene_shape", "scene_transform"]
    if description.label:
        names.append("scene_label")
    if description.declares_splits:
        names += ["split", "split_regions"]
    for name, layer in description.layers.items():
        names += [f"{name}_scale", f"{name}_offset"]
        if layer.is_series:
            names += [f"{get_axis_prefix(name, description.layers)}frame_scene", f"{name}_time"]
    return names


def _create_layer(name: str, description: Description, columns: dict[str, Array], scene_count: int) -> Layer:
    layer = description.layers[name]
    series = None
    frame_count = scene_count
    if layer.is_series:
        series = Series(columns[f"{get_axis_prefix(name, description.layers)}frame_scene"], columns[f"{name}_time"])
        frame_count = len(series.times)
    shape = frame_count, len(layer.bands)
    scale = np.broadcast_to(columns[f"{name}_scale"], shape)
    offset = np.broadcast_to(columns[f"{name}_offset"], shape)
    return layer.to_layer(name, scale, offset, series)


def _read_column(store: StoreBackend, name: str) -> Array:
    """Decode a column with numcodecs, because importing zarr takes longer than opening a large store."""
    from numcodecs import VLenUTF8, Zstd

    try:
        metadata = json.loads(store.read_file(f"{name}/zarr.json"))
        shape = metadata["shape"]
        dtype = metadata["data_type"]
        if 0 in shape:
            return np.empty(shape, object if dtype == "string" else dtype)
        chunk = store.read_file(f"{name}/c" + ".0" * len(shape))
        if not has_valid_checksum(chunk):
            raise ValueError("The chunk fails its checksum.")
        content = Zstd().decode(chunk[:-CHECKSUM_BYTES])
        if dtype == "string":
            return np.asarray(VLenUTF8().decode(content)).reshape(shape)
        return np.frombuffer(content, dtype).reshape(shape).copy()
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise SourceError(f"{store}/{name}: is missing or corrupt. {RESTORE_HINT}", path=store) from error
