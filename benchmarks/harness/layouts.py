"""Copies of the imagery in common layouts: strips, one file for each band with labels and clouds, and small chips."""

import json
from itertools import cycle, islice

import numpy as np
import rasterio
from affine import Affine

from benchmarks.harness.workload import TILE_SIZE

TRANSFORM = Affine(10, 0, 200_000, 0, -10, 5_000_000)
CLASS_COUNT = 10
PATCH_SIZE = 40  # of the squares that make up generated labels and clouds
CHIP_BATCH_SIZE = 256
# The pixel size of each Sentinel-2 band, as a multiple of 10 m.
STRIDE_BY_BAND = {
    "B01": 6,
    "B02": 1,
    "B03": 1,
    "B04": 1,
    "B05": 2,
    "B06": 2,
    "B07": 2,
    "B08": 1,
    "B8A": 2,
    "B09": 6,
    "B11": 2,
    "B12": 2,
}
STRIP_OPTIONS = {"compress": "deflate", "predictor": 2}
COG_OPTIONS = STRIP_OPTIONS | {"tiled": True, "blockxsize": 512, "blockysize": 512}
_FAST_OPTIONS = {"zlevel": 1, "num_threads": "all_cpus"}
_SCL_STRIDE = 2
_SCL_VEGETATION = 4
_SCL_CLOUD = 9
_CHIP_COUNT = 8192
_CHIP_BAND_COUNT = 13
_CHIP_SIZE = 64
_ORIGINAL_CHIP_COUNT = 100


def write_raster(path, pixels, transform=TRANSFORM, **options):
    """Write (band, y, x) `pixels` as a GeoTIFF in UTM, and create its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    band_count, height, width = pixels.shape
    profile = {"crs": "EPSG:32633", "transform": transform, "dtype": pixels.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, band_count, **profile, **options) as file:
        file.write(pixels)


def expand_patches(patch_values, height, width):
    """Return a (y, x) array in which each of `patch_values` fills a square of `PATCH_SIZE`."""
    return patch_values[np.ix_(np.arange(height) // PATCH_SIZE, np.arange(width) // PATCH_SIZE)]


def ensure_sentinel_2_files(workload):
    """Write each scene as 12 band files at 10, 20 and 60 m, an SCL that is a fifth cloud, and labels.

    The configs plain.yaml, labeled.yaml and masked.yaml in the workload's directory add one of those at a time.
    """
    if (workload.directory / "masked.yaml").exists():
        return
    generator = np.random.default_rng(0)
    for scene_index in range(len(workload.scene_paths)):
        _write_sentinel_2_scene(workload, scene_index, generator)
    image = {"files": "bands/{scene}/{scene}_{band}.tif", "bands": list(STRIDE_BY_BAND)}
    mask = {"files": "labels/{scene}.tif"}
    layers_by_name = {
        "plain": {"image": image},
        "labeled": {"image": image, "mask": mask},
        "masked": {"image": image | {"quality": {"band": "SCL", "drop": [_SCL_CLOUD]}}, "mask": mask},
    }
    for name, layers in layers_by_name.items():
        (workload.directory / f"{name}.yaml").write_text(json.dumps({"layers": layers}))


def _write_sentinel_2_scene(workload, scene_index, generator):
    with rasterio.open(workload.scene_paths[scene_index]) as scene:
        height, width = map(_round_down_size, scene.shape)
        pixels = scene.read(workload.band_numbers, window=((0, height), (0, width)))
    # The scenes lie eight to a row, and do not overlap.
    grid_row, grid_column = divmod(scene_index, 8)
    transform = TRANSFORM @ Affine.translation(grid_column * max(width, 5000), grid_row * (height + TILE_SIZE))

    def write_plane(relative_path, plane, stride, **options):
        path = workload.directory / relative_path
        write_raster(path, plane[None, ::stride, ::stride], transform @ Affine.scale(stride), **COG_OPTIONS, **options)

    scene_id = f"s{scene_index}"
    for (band, stride), plane in zip(STRIDE_BY_BAND.items(), cycle(pixels), strict=False):
        write_plane(f"bands/{scene_id}/{scene_id}_{band}.tif", plane, stride, nodata=0)
    patches_shape = (height // PATCH_SIZE + 1, width // PATCH_SIZE + 1)
    cloud_deciles, classes = generator.integers(0, CLASS_COUNT, (2, *patches_shape), np.uint8)
    scl = np.where(cloud_deciles < 2, _SCL_CLOUD, _SCL_VEGETATION).astype(np.uint8)
    write_plane(f"bands/{scene_id}/{scene_id}_SCL.tif", expand_patches(scl, height, width), _SCL_STRIDE)
    write_plane(f"labels/{scene_id}.tif", expand_patches(classes, height, width), 1)


def _round_down_size(size):
    """Return a size that is a multiple of each band's stride, and of the tile size if possible."""
    multiple = 3 * TILE_SIZE if size >= 3 * TILE_SIZE else max(STRIDE_BY_BAND.values())
    return size - size % multiple


def write_striped_scenes(workload, output_directory):
    """Write each scene as one Deflate file, in strips of GDAL's default height."""
    for scene_index, pixels, options in _iter_scenes(workload):
        write_raster(output_directory / f"s{scene_index}.tif", pixels, **STRIP_OPTIONS, **options)


def write_band_files(workload, output_directory):
    """Write each band of each scene as one tiled Deflate file."""
    for scene_index, pixels, options in _iter_scenes(workload):
        for band_number, plane in enumerate(pixels, 1):
            write_raster(output_directory / f"s{scene_index}_B{band_number}.tif", plane[None], **COG_OPTIONS, **options)


def _iter_scenes(workload):
    for scene_index, path in enumerate(workload.scene_paths):
        with rasterio.open(path) as scene:
            options = _FAST_OPTIONS | {"transform": scene.transform, "nodata": scene.nodata}
            yield scene_index, scene.read(workload.band_numbers), options


def write_chips(workload, output_directory):
    """Write chips like EuroSAT's: uncompressed, in a directory for each class."""
    with rasterio.open(workload.scene_paths[0]) as scene:
        pixels = scene.read(list(islice(cycle(workload.band_numbers), _CHIP_BAND_COUNT)))
    origins = np.random.default_rng(0).integers(np.array(pixels.shape[1:]) - _CHIP_SIZE + 1, size=(_CHIP_COUNT, 2))
    for index, (row, column) in enumerate(origins):
        chip = pixels[:, row : row + _CHIP_SIZE, column : column + _CHIP_SIZE]
        transform = Affine.translation(index, 0) @ TRANSFORM
        write_raster(output_directory / f"class{index % CLASS_COUNT}/{index}.tif", chip, transform)


def write_linked_chips(output_directory, chip_count):
    """Write `chips/CLASS/*.tif` as hard links to a few tiny `originals/*.tif`, so that half a million fit on a disk."""
    generator = np.random.default_rng(0)
    for index in range(_ORIGINAL_CHIP_COUNT):
        pixels = generator.integers(1, 9999, (_CHIP_BAND_COUNT, 16, 16), np.uint16)
        write_raster(output_directory / f"originals/{index}.tif", pixels, TRANSFORM @ Affine.translation(16 * index, 0))
    for class_index in range(CLASS_COUNT):
        (output_directory / f"chips/class{class_index}").mkdir(parents=True, exist_ok=True)
    for index in range(chip_count):
        original_path = output_directory / f"originals/{index % _ORIGINAL_CHIP_COUNT}.tif"
        (output_directory / f"chips/class{index % CLASS_COUNT}/{index}.tif").hardlink_to(original_path)
