"""What a checkpoint records about a `TileDataset`. The keys and values are stored data, and must not change."""

import hashlib
from typing import Any

import numpy as np

from geoload.sampling.bound_samplers import PointWindows
from geoload.tileset.tileset import TileSet
from geoload.training.tile_batch_source import TileBatchSource
from geoload.utils.arithmetic import ceil_div
from geoload.utils.hashing import hash_json
from geoload.utils.types import Array

HASHED_KEYS = ("scene ids", "grids", "bands", "split regions", "windows", "points")
_MAX_HASHED_WINDOWS = 1024


def compute_fingerprint(source: TileBatchSource, shuffle: bool) -> dict[str, Any]:
    """Return all that determines an epoch's windows and their order, as JSON values, without paths or file times."""
    tileset = source.tileset
    shard_shuffle = source.get_shard_shuffle() if shuffle else None
    return {
        "scene ids": hash_json(list(tileset.scenes.ids)),
        "grids": _hash_grids(tileset),
        "bands": hash_json({name: layer.bands for name, layer in tileset.layers.items()}),
        "split": source.split,
        "split regions": _hash_split_regions(tileset, source.split),
        "size": list(source.size),
        "sampler": source.sampler.get_fingerprint(),
        "length": source.sample_count,
        "windows": _hash_windows(source),
        "points": _hash_points(source),
        "seed": source.seed,
        "shuffle": bool(shuffle),
        "mixing by local_copy": [shard_shuffle.block_length, shard_shuffle.cycle_length] if shard_shuffle else None,
    }


def _hash_grids(tileset: TileSet) -> str:
    scenes = tileset.scenes
    arrays: list[Array] = [scenes.shapes, scenes.transforms]
    if scenes.footprints is not None:
        arrays.append(scenes.footprints)
    for layer in tileset.layers.values():
        if layer.series:
            arrays += [layer.series.scene_indices, layer.series.times]
    return hash_json(scenes.crs, [_hash_array(array) for array in arrays])


def _hash_split_regions(tileset: TileSet, split: str | None) -> str | None:
    if split is None:
        return None
    regions = tileset.splits.named(split).regions
    return hash_json(_hash_array(regions.scenes), _hash_array(regions.boxes))


def _hash_windows(source: TileBatchSource) -> str | None:
    """Return a hash of evenly spaced windows, or None if the windows are random."""
    if source.sampler.is_random:
        return None
    sample_indices = np.arange(0, source.sample_count, ceil_div(source.sample_count, _MAX_HASHED_WINDOWS))
    windows = source.bound_sampler.get_windows(np.zeros_like(sample_indices), sample_indices)
    return hash_json(windows.locations.tolist())


def _hash_points(source: TileBatchSource) -> str | None:
    """Return a hash of all windows of `PointCrops`, since an edit of the file may move only a few of them."""
    if not isinstance(source.bound_sampler, PointWindows):
        return None
    return _hash_array(source.bound_sampler.windows.locations)


def _hash_array(array: Array) -> str:
    """Return a hash of the values that depends on neither the dtype nor the sign of zero."""
    return hashlib.blake2b((array.astype("<f8") + 0.0).tobytes()).hexdigest()
