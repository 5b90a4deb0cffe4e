"""Encoding a store's index and root through zarr, into a dictionary of files."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from geoload.kernels.summary import SUMMARY_FIELDS
from geoload.model.tiling import Tiling
from geoload.store.array_names import get_axis_prefix, get_frame_axis
from geoload.store.index import Column, StoreIndex
from geoload.utils.types import Array

type ZarrFiles = dict[str, Any]  # A Zarr store in memory: the `zarr.core.buffer.Buffer` of each key.


def write_columns(
    files: ZarrFiles,
    index: StoreIndex,
    tilings: Mapping[str, Tiling],
    frame_digests: Mapping[str, Array],
    shard_ids: Mapping[str, Array],
) -> None:
    """Add all unsharded arrays to `files`. The three mappings are keyed by layer name."""
    columns = index.to_columns() | _create_derived_columns(index, tilings)
    for name, layer_digests in frame_digests.items():
        columns[f"{name}_source"] = Column((get_frame_axis(name, index.layers), "digest_byte"), layer_digests)
    for name, layer_shard_ids in shard_ids.items():
        columns[f"{name}_shard_id"] = Column((f"{name}_shard", "digest_byte"), layer_shard_ids)
    for name, column in columns.items():
        _write_column(files, name, column)


def write_root(files: ZarrFiles, attributes: dict[str, Any]) -> None:
    """Add the root group to `files`, with the `geoload` attribute and the consolidated metadata of all arrays."""
    import zarr

    zarr.open_group(files, zarr_format=3).attrs.update(geoload=attributes)
    with warnings.catch_warnings():
        # zarr warns that consolidated metadata is not standard, but xarray warns if it is missing.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(files)


def _create_derived_columns(index: StoreIndex, tilings: Mapping[str, Tiling]) -> dict[str, Column]:
    """Return the arrays that only other readers need. geoload derives their content from the index."""
    columns = {"statistic": Column.from_strings("statistic", SUMMARY_FIELDS)}
    for name, layer in index.layers.items():
        prefix = get_axis_prefix(name, index.layers)
        tile_axis = f"{prefix}tile"
        windows = tilings[name].get_windows(np.arange(len(tilings[name])))
        frame_indices = windows.scene_indices
        scene_indices = layer.series.scene_indices[frame_indices] if layer.series else frame_indices
        columns[f"{prefix}band"] = Column.from_strings(f"{prefix}band", layer.bands)
        columns[f"{tile_axis}_scene"] = Column((tile_axis,), scene_indices)
        columns[f"{tile_axis}_origin"] = Column((tile_axis, "yx"), windows.origins)
        if layer.series:
            columns[f"{tile_axis}_frame"] = Column((tile_axis,), frame_indices)
    return columns


def _write_column(files: ZarrFiles, name: str, column: Column) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    values = column.values
    if values.dtype == object:
        values = values.astype(np.dtypes.StringDType())
    zarr.create_array(
        files,
        name=name,
        data=values,
        chunks=tuple(max(1, length) for length in values.shape),
        compressors=[ZstdCodec(), Crc32cCodec()],
        dimension_names=column.axes,
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes={"units": "seconds since 1970-01-01"} if name.endswith("_time") else {},
        config={"write_empty_chunks": True},
        overwrite=True,
        zarr_format=3,
    )
