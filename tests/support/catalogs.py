"""Writing tiny sources for tests of the catalog, and reading back which file and value each pixel came from."""

import numpy as np
import pytest

import geoload
from geoload.errors import AmbiguousSourceError
from tests.support.imagery import write_layers_config, write_raster
from tests.support.samples import read_scene


def create_row_pixels(*band_rows, dtype="uint16"):
    """Return (C,1,W) pixels, from one row of values for each band."""
    return np.array(band_rows, dtype).reshape(len(band_rows), 1, -1)


def write_constant_rasters(directory, value_by_name, band_count=1, **profile):
    """Write a small raster for each name, all of whose pixels have that name's value."""
    for name, value in value_by_name.items():
        write_raster(directory / name, np.full((band_count, 6, 8), value, "uint16"), **profile)


def open_layers(directory, **keys):
    """Write a config as `write_layers_config` does, and return its tileset."""
    return geoload.open(write_layers_config(directory, **keys))


def get_scene_ids(tileset):
    return [scene.id for scene in tileset.scenes]


def get_first_pixel(sample, key="image"):
    """Return the top left pixel of `sample[key]`, as nested lists over its leading axes."""
    return sample[key][..., 0, 0].tolist()


def read_physical_image(tileset, scene_index=0):
    """Return the physical values of an entire scene, with 0 where they are masked."""
    return read_scene(tileset, "none", scene_index)["image"]


def read_flattened_scenes(tileset):
    """Return a flat list of physical values for each scene."""
    return [read_physical_image(tileset, index).ravel().tolist() for index in range(len(tileset.scenes))]


def assert_ambiguous(source, key, message):
    """Assert that opening `source` raises an `AmbiguousSourceError` that names the config key `key`."""
    with pytest.raises(AmbiguousSourceError, match=message) as error_info:
        geoload.open(source)
    assert error_info.value.key[-1] == key
