"""The three Zarr arrays that hold a layer's tiles, in a pack and in a store alike."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from geoload.kernels.summary import SUMMARY_FIELDS
from geoload.model.axes import TILE_AXES
from geoload.model.types import Compression
from geoload.store.policy import get_store_policy
from geoload.utils.arithmetic import ceil_div
from geoload.utils.types import Shape

if TYPE_CHECKING:  # The cache is not compressed, and starts sooner without this import.
    from numcodecs import Blosc

_MIN_BAND_CHUNK_BYTES = 64 << 10  # Smaller planes share a chunk, since each chunk costs a Python call.
_ALL_VALID_BYTE = 0xFF
_BLOSC_SETTINGS: dict[str, dict[str, Any]] = {
    "lz4": {"cname": "lz4", "clevel": 9, "shuffle": "bitshuffle"},
    # On imagery, a byte shuffle is both smaller and faster than a bit shuffle. Blosc's default block size would
    # divide a plane of 256 px in two.
    "zstd": {"cname": "zstd", "clevel": 2, "shuffle": "shuffle", "blocksize": 128 << 10},
}


def create_blosc_codec(compression: Compression) -> "Blosc":
    """Return the codec for `compression`, which must not be "none"."""
    from numcodecs import Blosc

    settings = _BLOSC_SETTINGS[compression]
    shuffle = getattr(Blosc, settings["shuffle"].upper())
    return Blosc(settings["cname"], settings["clevel"], shuffle, settings.get("blocksize", 0))


@dataclass(frozen=True, kw_only=True)
class ArraySpec:
    """The layout of an array whose first two axes are tile and band.

    A plane is one band of one tile, and a chunk is `chunk_bands` consecutive planes of one tile.
    """

    name: str
    axes: tuple[str, ...]
    dtype: np.dtype[Any]
    tile_shape: tuple[int, ...]  # The first axis is the band.
    chunk_bands: int
    compression: Compression
    fill_value: int = 0

    @property
    def band_count(self) -> int:
        return self.tile_shape[0]

    @property
    def plane_shape(self) -> tuple[int, ...]:
        return self.tile_shape[1:]

    @property
    def chunks_per_tile(self) -> int:
        return self.tile_shape[0] // self.chunk_bands

    @property
    def plane_bytes(self) -> int:
        return math.prod(self.tile_shape[1:]) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        """The size of a chunk before compression."""
        return self.chunk_bands * self.plane_bytes

    @property
    def tile_bytes(self) -> int:
        """The size of a tile before compression."""
        return self.band_count * self.plane_bytes

    @property
    def codec(self) -> "Blosc | None":
        return None if self.compression == "none" else create_blosc_codec(self.compression)

    def get_shard_key(self, shard_index: int) -> str:
        """Return the path of a shard below the root of its store or pack."""
        return f"{self.name}/c.{shard_index}" + ".0" * len(self.tile_shape)

    def encode_metadata(self, tile_count: int, tiles_per_shard: int) -> bytes:
        """Return the content of the array's `zarr.json`."""
        return _encode_metadata(self, tile_count, tiles_per_shard)


class LayerArrays(NamedTuple):
    """The arrays of one layer."""

    values: ArraySpec  # (tile, band, y, x)
    validity: ArraySpec  # (tile, band, y, x_byte): one bit per pixel, which is 1 where the pixel is valid
    summary: ArraySpec  # (tile, band, statistic)

    @classmethod
    def create(
        cls,
        name: str,
        dtype: np.dtype[Any],
        band_count: int,
        tile_shape: Shape,
        compression: Compression,
        axis_prefix: str = "",
    ) -> Self:
        """Return the arrays of the layer `name`, whose tiles have the (height, width) `tile_shape`."""
        tile_axis, band_axis, y_axis, x_axis = (axis_prefix + axis for axis in TILE_AXES)
        height, width = tile_shape
        chunk_bands = 1 if height * width * dtype.itemsize >= _MIN_BAND_CHUNK_BYTES else band_count
        values = ArraySpec(
            name=name,
            axes=(tile_axis, band_axis, y_axis, x_axis),
            dtype=dtype,
            tile_shape=(band_count, height, width),
            chunk_bands=chunk_bands,
            compression=compression,
        )
        validity = ArraySpec(
            name=f"{name}_valid",
            axes=(tile_axis, band_axis, y_axis, f"{axis_prefix}x_byte"),
            dtype=np.dtype(np.uint8),
            tile_shape=(band_count, height, ceil_div(width, 8)),
            chunk_bands=chunk_bands,
            compression=compression,
            fill_value=_ALL_VALID_BYTE,
        )
        summary = ArraySpec(
            name=f"{name}_summary",
            axes=(tile_axis, band_axis, "statistic"),
            dtype=np.dtype(np.float64),
            tile_shape=(band_count, len(SUMMARY_FIELDS)),
            chunk_bands=band_count,
            compression="none",
        )
        return cls(values, validity, summary)

    @property
    def tiles_per_shard(self) -> int:
        """The number of tiles in a full shard."""
        policy = get_store_policy()
        return max(1, min(policy.max_shard_bytes // self.values.tile_bytes, policy.max_tiles_per_shard))


@functools.lru_cache(maxsize=256)
def _encode_metadata(spec: ArraySpec, tile_count: int, tiles_per_shard: int) -> bytes:
    import zarr  # Reading tiles does not need this import.
    from zarr.codecs import BloscCodec, Crc32cCodec

    blosc_settings = _BLOSC_SETTINGS.get(spec.compression)
    compressors = [BloscCodec(**blosc_settings, typesize=spec.dtype.itemsize)] if blosc_settings else []
    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=(tile_count, *spec.tile_shape),
        dtype=spec.dtype,
        shards=(tiles_per_shard, *spec.tile_shape),
        chunks=(1, spec.chunk_bands, *spec.plane_shape),
        compressors=[*compressors, Crc32cCodec()],
        fill_value=spec.fill_value,
        dimension_names=spec.axes,
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    return bytes(files["zarr.json"].to_bytes())
