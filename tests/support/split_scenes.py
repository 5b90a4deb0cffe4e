"""Small scenes at known positions, and the splits that they are assigned to."""

import hashlib
import json
from pathlib import Path

from affine import Affine

import geoload
from tests.support.imagery import TRANSFORM, create_noise, write_raster

SPLITS = ("train", "val", "test")


def write_scene(path, position, size=8, offset=0, **profile):
    """Write a scene that overlaps only the scenes of the same `position`."""
    profile = {"transform": TRANSFORM @ Affine.translation(2000 * position, 0)} | profile
    return write_raster(path, create_noise((1, size, size), seed=position, high=200) + offset, **profile)


def write_scenes(directory, names, first_position=0):
    for position, name in enumerate(names, first_position):
        write_scene(directory / f"{name}.tif", position)
    return directory


def get_split_ids(source):
    """Return the ids of the scenes that each split's dataset samples."""
    tileset = geoload.open(source)
    ids = {}
    for split in tileset.splits.names:
        dataset = geoload.TileDataset(tileset, split=split, normalize="raw")
        ids[split] = {tileset.scenes[sample["scene"]].id for sample in dataset}
    return ids


def get_split_by_stem(tileset):
    """Return the split of each scene, by the last component of its id."""
    splits = tileset.splits
    rows = zip(splits.regions.scenes.tolist(), splits.split_indices.tolist(), strict=True)
    return {Path(tileset.scenes.ids[scene]).name: splits.names[split_index] for scene, split_index in rows}


def compute_default_splits(keys):
    """Return the default splits of separate small scenes: the first 80% by a hash of the key, then 10% and 10%."""
    order = sorted(keys, key=lambda key: hashlib.blake2b(json.dumps([f"0 {key}"]).encode(), digest_size=16).digest())
    train_end = len(order) * 8 // 10
    val_end = len(order) * 9 // 10
    return {"train": set(order[:train_end]), "val": set(order[train_end:val_end]), "test": set(order[val_end:])}
