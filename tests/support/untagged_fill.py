"""Natural-looking imagery, footprints that leave a collar around it, and the `nodata` that errors suggest."""

import json
import re

import numpy as np
import pytest

import geoload
from geoload.errors import AmbiguousSourceError
from tests.support.imagery import create_noise, write_layers_config


def create_terrain(size, seed=0):
    """Return a smooth random (y, x) field with a mean of 0 and a standard deviation of 1."""
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(size), np.fft.fftfreq(size)))
    spectrum = np.fft.fft2(np.random.default_rng(seed).normal(size=(size, size)))
    field = np.fft.ifft2(spectrum / (0.01 + frequencies) ** 2).real
    return (field - field.mean()) / field.std()


def create_rgb_image(size, seed=0):
    """Return uint8 (band, y, x) pixels that are neither near black nor near white."""
    brightness = 130 + 20 * create_terrain(size, seed) + create_noise((3, size, size), seed=seed, high=12)
    return (brightness * np.array([1, 0.9, 0.7])[:, None, None]).astype("uint8")


def create_footprint(size, half_width=0.36):
    """Return a boolean (y, x) array that is True inside a rotated square."""
    y, x = np.indices((size, size)) / size - 0.5
    return (np.abs(0.97 * x + 0.24 * y) < half_width) & (np.abs(0.97 * y - 0.24 * x) < half_width)


def write_nodata_config(directory, nodata):
    """Write a config that declares `nodata` for `a.tif`, and return its path."""
    return write_layers_config(directory, image={"files": "a.tif", "nodata": nodata})


def get_suggested_nodata(source, layer="image"):
    """Assert that the statistics of `layer` raise for untagged fill, and return the `nodata` in the error's hint."""
    with pytest.raises(AmbiguousSourceError) as error_info:
        geoload.open(source).stats(layer)
    error = error_info.value
    assert error.key == ("layers", layer, "nodata")
    assert error.path.endswith(".tif")
    return json.loads(re.findall(r"`nodata: ([^n`][^`]*)`", str(error))[-1])
