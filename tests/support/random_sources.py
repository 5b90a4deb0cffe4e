"""Seeded random sources with every kind of pixel layer, for comparing one way of reading them with another."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.imagery import write_layers_config, write_raster

DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]
UNLABELED_CLASS = 9


class RandomSource(NamedTuple):
    """The config of one scene, and the pixels of its layers as masked arrays (date, band, y, x)."""

    config: Path
    layers: dict[str, np.ma.MaskedArray]


def create_random_pixels(generator, shape, dtype):
    """Return masked values that span the range of `dtype`, with masked boxes and single masked values."""
    if np.dtype(dtype).kind == "f":
        values = generator.normal(0, 1000, shape).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        values = generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    _, _, height, width = shape
    is_missing = (values == 0) | (generator.random(shape) < generator.choice([0, 0.02]))
    for date_mask in is_missing:
        top, left = generator.integers((height, width))
        date_mask[:, top : top + height // 3, left : left + width // 3] = True
    return np.ma.masked_array(values, is_missing)


def write_random_source(directory, generator, dtype, shape, band_count, date_count=1, split_block=None):
    """Write the layers `image` of `dtype`, `radar`, `mask` and `height`. Only `image` is a series, if it has dates."""
    classes = generator.integers(0, UNLABELED_CLASS + 1, (1, 1, *shape), "uint8")
    layers = {
        "image": create_random_pixels(generator, (date_count, band_count, *shape), dtype),
        "radar": create_random_pixels(generator, (1, 2, *shape), "float32"),
        "mask": np.ma.masked_equal(classes, UNLABELED_CLASS),
        "height": create_random_pixels(generator, (1, 1, *shape), "int16"),
    }
    settings = {}
    for name, pixels in layers.items():
        nodata = np.nan if pixels.dtype.kind == "f" else 0
        if name == "mask":
            nodata = UNLABELED_CLASS
        for day, date_pixels in enumerate(pixels, start=1):
            write_raster(directory / name / f"a_2020-01-0{day}.tif", date_pixels.filled(nodata), nodata=nodata)
        date = "{time}" if len(pixels) > 1 else "2020-01-01"
        settings[name] = {"files": f"{name}/{{scene}}_{date}.tif"}
    settings["height"]["kind"] = "values"
    if split_block:
        settings["split"] = {"train": 0.6, "val": 0.4, "block": split_block}
    return RandomSource(write_layers_config(directory, **settings), layers)
