"""The samples that every loader must deliver, and the paths of each loader's copy of the data."""

import os
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio

import geoload
from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.files import find_files
from geoload.catalog.paths import resolve_path
from geoload.formats.suffixes import RASTER_SUFFIXES
from geoload.utils.text import get_natural_sort_key

TILE_SIZE = 256
BATCH_SIZE = 32
CROPS_PER_EPOCH = 1024


@dataclass(frozen=True, kw_only=True)
class Workload:
    """One dataset in `directory`, and the form of its batches. It is pickled for each process that measures it."""

    directory: Path
    source: str | list[str]  # geoload's
    dataset_options: dict
    batch_size: int
    sample_shape: tuple[int, ...]
    sample_count: int
    raw_mean: list[float]
    raw_std: list[float]
    has_nodata: bool = False  # whether 0 marks missing values, which a loader must deliver as 0
    # These describe the scenes that the benchmark was given, and are empty for data that is derived from them.
    scene_paths: list[str] = field(default_factory=list)
    scene_shapes: list[list[int]] = field(default_factory=list)

    @property
    def band_numbers(self):
        """The data bands of a scene, in rasterio's numbering."""
        return list(range(1, len(self.raw_mean) + 1))

    @property
    def tiles_path(self):
        """The `.npy` file of all samples, in raw values."""
        return self.directory / "tiles.npy"

    @property
    def masks_path(self):
        return self.directory / "masks.npy"

    @property
    def litdata_directory(self):
        return self.directory / "litdata"

    @cached_property
    def center_and_multiplier(self):
        """The float32 (band, 1, 1) arrays with which peers normalize raw values."""
        mean = np.array(self.raw_mean, np.float32)[:, None, None]
        std = np.array(self.raw_std, np.float32)[:, None, None]
        return mean, 1 / std

    def list_tile_locations(self):
        """Return the scene index, row and column of each full tile."""
        return [
            (scene_index, row, column)
            for scene_index, (height, width) in enumerate(self.scene_shapes)
            for row in range(0, height - TILE_SIZE + 1, TILE_SIZE)
            for column in range(0, width - TILE_SIZE + 1, TILE_SIZE)
        ]

    def sample_crop_locations(self, count):
        """Return the scene index, row and column of `count` random crops."""
        generator = np.random.default_rng()
        scene_indices = generator.integers(len(self.scene_shapes), size=count)
        origins = generator.integers(np.array(self.scene_shapes)[scene_indices] - TILE_SIZE + 1)
        return np.column_stack([scene_indices, origins]).tolist()

    def read_square(self, size):
        """Return `size` x `size` pixels as (band, y, x) from the first scene, which is repeated if it is smaller."""
        with rasterio.open(self.scene_paths[0]) as scene:
            pixels = scene.read(self.band_numbers, window=((0, min(scene.height, size)), (0, min(scene.width, size))))
        return repeat_to_size(pixels, size)

    def get_scene_npy_path(self, scene_index):
        return self.directory / f"scene{scene_index}.npy"

    def get_mask_npy_path(self, scene_index):
        return self.directory / f"mask{scene_index}.npy"

    def get_tensorstore_spec(self, name):
        path = self.directory / f"tensorstore-{name}"
        return {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}

    def ensure_store(self, compression):
        """Return the path of geoload's store with `compression`, and write it on the first call."""
        from geoload.tileset.export.store_writer import write_store

        path = self.directory / f"store-{compression}"
        if not path.exists():
            write_store(geoload.open(self.source), path, compression=compression)
            os.sync()
        return path

    def link_scenes(self, output_directory, copy_count):
        """Create `output_directory` with `copy_count` symbolic links to each scene, as a larger source."""
        output_directory.mkdir(parents=True)
        for index, path in enumerate(self.scene_paths * copy_count):
            (output_directory / f"{index}.tif").symlink_to(path)


def create_workload(source, work_directory):
    """Return the workload of shuffled tiles of `source`, which is a directory or a glob of GeoTIFFs."""
    _, paths = find_files(resolve_path(source, str(Path.cwd())), RASTER_SUFFIXES, Diagnostics())
    paths = sorted(paths, key=get_natural_sort_key)
    tileset = geoload.open(paths)
    shapes = tileset.scenes.shapes
    if (shapes < TILE_SIZE).any():
        raise SystemExit(f"The benchmark needs scenes of at least {TILE_SIZE} x {TILE_SIZE} px. Exclude smaller ones.")
    layer = tileset.layers["image"]
    normalization = geoload.TileDataset(tileset).normalization
    mean = np.array(list(normalization["mean"].values()))
    std = np.array(list(normalization["std"].values()))
    return Workload(
        directory=work_directory,
        source=paths,
        dataset_options={"size": TILE_SIZE},
        batch_size=BATCH_SIZE,
        sample_shape=(len(layer.bands), TILE_SIZE, TILE_SIZE),
        sample_count=int((shapes // TILE_SIZE).prod(axis=1).sum()),
        raw_mean=((mean - layer.offset[0]) / layer.scale[0]).tolist(),
        raw_std=(std / layer.scale[0]).tolist(),
        scene_paths=paths,
        scene_shapes=shapes.tolist(),
    )


def repeat_to_size(pixels, size):
    """Return (band, y, x) `pixels` repeated or cropped to `size` x `size`."""
    _, height, width = pixels.shape
    padding = [(0, 0), (0, max(size - height, 0)), (0, max(size - width, 0))]
    return np.pad(pixels, padding, "wrap")[:, :size, :size]


def list_image_shards(store_path):
    """Return the files that hold the pixels of the layer `image`."""
    return list(store_path.glob("image/c.*"))


def count_bytes(paths):
    return sum(path.stat().st_size for path in paths)


def remove_output(directory):
    """Finish all pending writes, so that they slow no later measurement, and delete `directory` if it exists."""
    os.sync()
    shutil.rmtree(directory, ignore_errors=True)


def drop_from_page_cache(paths):
    """Evict files just before a measurement. A virtual machine may soon return the freed memory to its host."""
    os.sync()
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
