"""A `TileSet` presented as the files of a Zarr group, whose chunks are generated on request."""

import re

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.errors import ArgumentError
from geoload.kernels.validity import pack_validity_bits
from geoload.model.dataset_description import Description
from geoload.store.array_names import check_layer_names, get_axis_prefix
from geoload.store.arrays import ArraySpec, LayerArrays
from geoload.store.index_writer import ZarrFiles, write_columns, write_root
from geoload.store.shard import compute_checksum
from geoload.tileset.export.store_export import create_store_index
from geoload.tileset.tileset import TileSet

_CHUNK_NAME_PATTERN = re.compile(r"c\.(?P<tile_index>[0-9]{1,18})\.0\.0\.0")


class VirtualStore:
    """A read-only group with the arrays of a store, unsharded and without summaries. Each chunk is one tile."""

    def __init__(self, tileset: TileSet, description: Description) -> None:
        check_layer_names(tileset.layers)
        self._metadata_files: ZarrFiles = {}
        self._backend_by_array: dict[str, LayerBackend] = {}
        for name, backend in tileset.backends.items():
            prefix = get_axis_prefix(name, tileset.layers)
            arrays = LayerArrays.create(
                name, backend.dtype, len(backend.layer.bands), backend.tiling.size, "none", prefix
            )
            for spec in (arrays.values, arrays.validity):
                self._backend_by_array[spec.name] = backend
                _write_array_metadata(self._metadata_files, spec, len(backend.tiling))
        tilings = {name: backend.tiling for name, backend in tileset.backends.items()}
        write_columns(self._metadata_files, create_store_index(tileset), tilings, frame_digests={}, shard_ids={})
        write_root(self._metadata_files, {"description": description.model_dump(mode="json")})

    def read_file(self, key: str) -> bytes | None:
        """Return the content of a file, or None for metadata that does not exist.

        Raise `ArgumentError` for a chunk that does not exist, because Zarr readers take a missing chunk for fill.
        """
        if key in self._metadata_files:
            return bytes(self._metadata_files[key].to_bytes())
        array_name, _, filename = key.rpartition("/")
        if not filename.startswith("c."):
            return None
        backend = self._backend_by_array.get(array_name)
        match = _CHUNK_NAME_PATTERN.fullmatch(filename)
        if backend is None or match is None or int(match["tile_index"]) >= len(backend.tiling):
            raise ArgumentError(f"There is no chunk {key!r}. Open the group again.")
        content = _read_chunk(backend, int(match["tile_index"]), is_values=array_name == backend.layer.name)
        return content + compute_checksum(content)


def _write_array_metadata(files: ZarrFiles, spec: ArraySpec, tile_count: int) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec

    zarr.create_array(
        files,
        name=spec.name,
        shape=(tile_count, *spec.tile_shape),
        dtype=spec.dtype,
        chunks=(1, *spec.tile_shape),
        compressors=[Crc32cCodec()],
        fill_value=0,
        dimension_names=spec.axes,
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )


def _read_chunk(backend: LayerBackend, tile_index: int, is_values: bool) -> bytes:
    """Return the values of a tile, or else its validity bits."""
    windows = backend.tiling.get_windows(np.array([tile_index]))
    raw_windows = backend.read_raw_windows(windows, backend.layer.get_band_indices(None), is_values)
    if is_values:
        return raw_windows.read_values().tobytes()
    if len(raw_windows.masked_window_indices):
        return raw_windows.validity_bits.tobytes()
    return pack_validity_bits(np.ones(raw_windows.shape, np.bool_)).tobytes()
