"""Copies of the imagery in the format of each peer."""

import json
from functools import partial

import numpy as np
import rasterio

from benchmarks.harness.workload import TILE_SIZE

TENSORSTORE_CHUNK_SIZES = (128, 256)


def write_peer_copies(workload):
    """Write whole scenes for the peers that crop, and tiles for those that shuffle."""
    import litdata

    locations = workload.list_tile_locations()
    tiles = None
    for scene_index, path in enumerate(workload.scene_paths):
        with rasterio.open(path) as scene:
            pixels = scene.read(workload.band_numbers)
        np.save(workload.get_scene_npy_path(scene_index), pixels)
        if tiles is None:
            shape = (len(locations), *workload.sample_shape)
            tiles = np.lib.format.open_memmap(workload.tiles_path, "w+", pixels.dtype, shape)
        for tile_index, (tile_scene_index, row, column) in enumerate(locations):
            if tile_scene_index == scene_index:
                tiles[tile_index] = pixels[:, row : row + TILE_SIZE, column : column + TILE_SIZE]
        for chunk_size in TENSORSTORE_CHUNK_SIZES:
            spec = workload.get_tensorstore_spec(f"{chunk_size}-{scene_index}")
            _write_tensorstore(spec, pixels, chunk_shape=(len(pixels), chunk_size, chunk_size), codecs=[])
    litdata.optimize(
        partial(_read_tile, workload.tiles_path),
        list(range(len(locations))),
        str(workload.litdata_directory),
        chunk_bytes="64MB",
        num_workers=1,
        verbose=False,
    )


def write_compressed_copy(workload, compression):
    """Write the tiles for TensorStore, one to a chunk, with the same codec as geoload's store and no checksum."""
    metadata = json.loads((workload.ensure_store(compression) / "image/zarr.json").read_text())
    sharding_codec = metadata["codecs"][0]
    codecs = [codec for codec in sharding_codec["configuration"]["codecs"] if codec["name"] == "blosc"]
    tiles = np.load(workload.tiles_path, mmap_mode="r")
    spec = workload.get_tensorstore_spec(compression)
    _write_tensorstore(spec, tiles, chunk_shape=(1, *workload.sample_shape), codecs=codecs)


def _write_tensorstore(spec, pixels, chunk_shape, codecs):
    import tensorstore

    spec = spec | {"metadata": {"codecs": [{"name": "bytes"}, *codecs]}}
    layout = tensorstore.ChunkLayout(chunk_shape=chunk_shape)
    array = tensorstore.open(spec, create=True, dtype=pixels.dtype, shape=pixels.shape, chunk_layout=layout).result()
    array.write(pixels).result()


def _read_tile(tiles_path, tile_index):
    return np.array(np.load(tiles_path, mmap_mode="r")[tile_index])
