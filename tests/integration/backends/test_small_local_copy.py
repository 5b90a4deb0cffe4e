"""A local copy of a service's dataset whose limit is smaller than one pack."""

import numpy as np

import geoload
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import read_scene


def test_padded_time_step_is_read_as_zeros(tmp_path, serve_source):
    pixels = create_noise((2, 64, 96))
    for date in ("2020-01-01", "2020-02-01"):
        write_raster(tmp_path / f"a/{date}.tif", pixels)
    tileset = geoload.open(serve_source(tmp_path / "{scene}/{time}.tif"), local_copy=1000)
    expected = np.stack([pixels, pixels, np.zeros_like(pixels)])
    np.testing.assert_array_equal(read_scene(tileset, steps=3)["image"], expected)
