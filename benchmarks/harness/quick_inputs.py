"""The generated imagery of the quick benchmark, which both revisions read."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

from examples.synthetic import write_scenes

SCENE_COUNT = 4
SCENE_SIZE = 2048
CHIP_COUNT = 2000
CHIP_SHAPE = (4, 32, 32)
CLASS_COUNT = 10


@dataclass(frozen=True)
class QuickInputs:
    """The paths of the inputs under `directory`."""

    directory: Path

    @property
    def scenes_directory(self):
        return self.directory / "scenes"

    @property
    def first_scene_path(self):
        return self.scenes_directory / "scene0.tif"

    @property
    def labeled_config_path(self):
        return self.directory / "labeled.yaml"

    @property
    def chips_template(self):
        return f"{self.directory}/chips/{{label}}/*.tif"


def ensure_inputs(directory):
    """Write the inputs to `directory`, unless an earlier run has completed them there, and return their paths."""
    inputs = QuickInputs(directory)
    if inputs.labeled_config_path.exists():
        return inputs
    shutil.rmtree(directory, ignore_errors=True)
    write_scenes(inputs.scenes_directory, SCENE_COUNT, SCENE_SIZE)
    _write_masks(inputs.scenes_directory, directory / "masks")
    with rasterio.Env():  # Otherwise rasterio sets up an environment for each file.
        _write_chips(directory / "chips")
    layers = {"image": {"files": "scenes/{scene}.tif"}, "mask": {"files": "masks/{scene}.tif"}}
    inputs.labeled_config_path.write_text(json.dumps({"layers": layers}))  # Written last, as the completion marker.
    return inputs


def _write_masks(scenes_directory, output_directory):
    output_directory.mkdir()
    for path in scenes_directory.glob("*.tif"):
        with rasterio.open(path) as scene:
            classes = (scene.read([1]) // 300 % CLASS_COUNT).astype(np.uint8)
            profile = scene.profile | {"count": 1, "dtype": "uint8", "nodata": None}
        with rasterio.open(output_directory / path.name, "w", **profile) as mask:
            mask.write(classes)


def _write_chips(output_directory):
    generator = np.random.default_rng(0)
    band_count, height, width = CHIP_SHAPE
    profile = {"count": band_count, "height": height, "width": width, "dtype": "uint16", "crs": "EPSG:32633"}
    for index in range(CHIP_COUNT):
        path = output_directory / f"class{index % CLASS_COUNT}" / f"chip{index}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        row, column = divmod(index, 50)
        transform = from_origin(300_000 + 1000 * column, 5_000_000 - 1000 * row, 10, 10)
        with rasterio.open(path, "w", transform=transform, **profile) as chip:
            chip.write(generator.integers(300, 4000, CHIP_SHAPE, np.uint16))
