"""Labeled scenes of 12 uint16 bands, as uncompressed GeoTIFFs for geoload and as `.npy` files for the peers."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
from affine import Affine

from benchmarks.harness.layouts import CLASS_COUNT, PATCH_SIZE, TRANSFORM, expand_patches, write_raster
from benchmarks.harness.workload import create_workload, repeat_to_size
from geoload.utils.arithmetic import ceil_div

BAND_COUNT = 12
PATTERN_SIZE = 1024
SCENE_SIZE = 4096
_SCENE_COUNT = 4
_CREATION_OPTIONS = {"tiled": True, "interleave": "band"}


def write_labeled_scenes(pattern, output_directory, scene_size=SCENE_SIZE):
    """Write scenes that repeat the (band, y, x) `pattern`, with uint8 labels, and return their workload."""
    bands = np.stack(list(islice(cycle(pattern), BAND_COUNT))).astype(np.uint16)
    pixels = np.ascontiguousarray(repeat_to_size(bands, scene_size))
    patch_count = ceil_div(scene_size, PATCH_SIZE)
    patch_classes = np.random.default_rng(0).integers(0, CLASS_COUNT, (patch_count, patch_count), np.uint8)
    classes = expand_patches(patch_classes, scene_size, scene_size)

    def write_rasters(scene_index):
        transform = TRANSFORM @ Affine.translation(scene_index * scene_size, 0)
        write_raster(output_directory / f"image/{scene_index}.tif", pixels, transform, **_CREATION_OPTIONS)
        write_raster(output_directory / f"labels/{scene_index}.tif", classes[None], transform, **_CREATION_OPTIONS)

    def write_arrays(scene_index):
        np.save(workload.get_scene_npy_path(scene_index), pixels)
        np.save(workload.get_mask_npy_path(scene_index), classes)

    with ThreadPoolExecutor(_SCENE_COUNT) as executor:
        list(executor.map(write_rasters, range(_SCENE_COUNT)))
    workload = create_workload(str(output_directory / "image"), output_directory)
    with ThreadPoolExecutor(_SCENE_COUNT) as executor:
        list(executor.map(write_arrays, range(_SCENE_COUNT)))
    config_path = output_directory / "config.yaml"
    layers = {"image": {"files": "image/{scene}.tif"}, "mask": {"files": "labels/{scene}.tif"}}
    config_path.write_text(json.dumps({"layers": layers}))
    return replace(workload, source=str(config_path))
