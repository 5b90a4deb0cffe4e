"""Generated imagery, which the demo and the benchmarks use when they are given no source."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

BANDS = ["B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B11", "B12"]
_LAND_COVER_COUNT = 6
_PATCH_SIZE = 48
_PIXEL_METERS = 10
_CREATION_OPTIONS = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "predictor": 2}


def write_scenes(output_directory: Path, scene_count: int, size: int) -> Path:
    """Write adjacent 12-band uint16 scenes of `size` x `size` pixels, and return `output_directory`.

    Each has square patches of a few land covers, with sensor noise.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(0)
    spectra = generator.integers(300, 4000, (len(BANDS), _LAND_COVER_COUNT), dtype=np.uint16)
    patch_indices = np.arange(size) // _PATCH_SIZE
    patch_count = patch_indices[-1] + 1
    profile = {"count": len(BANDS), "height": size, "width": size, "dtype": "uint16", "nodata": 0, "crs": "EPSG:32633"}
    for index in range(scene_count):
        patch_covers = generator.integers(0, _LAND_COVER_COUNT, (patch_count, patch_count))
        land_cover = patch_covers[np.ix_(patch_indices, patch_indices)]
        pixels = spectra[:, land_cover] + generator.integers(0, 200, (len(BANDS), size, size), dtype=np.uint16)
        transform = from_origin(300_000 + index * size * _PIXEL_METERS, 5_000_000, _PIXEL_METERS, _PIXEL_METERS)
        path = output_directory / f"scene{index}.tif"
        with rasterio.open(
            path, "w", transform=transform, num_threads="all_cpus", **profile, **_CREATION_OPTIONS
        ) as file:
            file.descriptions = BANDS
            file.write(pixels)
    return output_directory
