"""Generation of small rasters and configs."""

import json

import numpy as np
import rasterio
from affine import Affine

TRANSFORM = Affine(10, 0, 300_000, 0, -10, 5_000_000)
# These names must stay text wherever the product writes them.
MARKUP_SCENE_IDS = ["<img src=x onerror=alert(1)>", 'it\'s "b" & ü']
MARKUP_BAND_NAMES = ["<b>red", "a,b", "');alert(2)#"]
MARKUP_CLASS_NAMES = ["<script>alert(3)", "wet"]


def create_coordinate_pixels(band_count, height, width):
    """Return pixels whose value at [c, y, x] is c * 1,000,000 + y * 1,000 + x, which float32 holds exactly."""
    band, row, column = np.indices((band_count, height, width))
    return (band * 1_000_000 + row * 1000 + column).astype("int32")


def create_noise(shape, dtype="uint16", seed=0, high=10_000):
    """Return uniform random integers from 1 to `high - 1`, so that 0 remains available as nodata."""
    return np.random.default_rng(seed).integers(1, high, shape).astype(dtype)


def write_raster(path, pixels, *, mask=None, descriptions=None, scales=None, offsets=None, colorinterp=None, **profile):
    """Write (C,H,W) pixels as a GeoTIFF, and return its path. `profile` overrides rasterio's creation options."""
    path.parent.mkdir(parents=True, exist_ok=True)
    band_count, height, width = pixels.shape
    profile = {"crs": "EPSG:32633", "transform": TRANSFORM, "photometric": "minisblack"} | profile
    tags = {"descriptions": descriptions, "scales": scales, "offsets": offsets, "colorinterp": colorinterp}
    with rasterio.open(path, "w", "GTiff", width, height, band_count, dtype=pixels.dtype, **profile) as raster:
        for name, value in tags.items():
            if value is not None:
                setattr(raster, name, value)
        raster.write(pixels)
        if mask is not None:
            raster.write_mask(mask)
    return path


def write_yaml_config(directory, layer, top=""):
    """Write a config from the YAML text of its `image` layer and of its other top-level keys. Return its path."""
    path = directory / "config.yaml"
    path.write_text(f"{top}\nlayers:\n  image: {layer}\n".lstrip())
    return path


def write_layers_config(directory, **keys):
    """Write a config and return its path. Each dict in `keys` is a layer, except `classes` and `split`."""
    config = {"layers": {}}
    for name, value in keys.items():
        if isinstance(value, dict) and name not in ("classes", "split"):
            config["layers"][name] = value
        else:
            config[name] = value
    path = directory / "config.yaml"
    path.write_text(json.dumps(config, default=str))  # JSON is valid YAML.
    return path
