"""A labeled time series in which some labels lie under missing imagery."""

import numpy as np

from tests.support.imagery import create_noise, write_layers_config, write_raster

SHAPE = (300, 330)


def create_labels():
    """Return (y, x) labels with class 0 on the left and class 1 on the right."""
    _, columns = np.indices(SHAPE)
    return (columns >= 190).astype("uint8")


def create_valid_mask():
    """Return a (y, x) mask that is True to the right of a slanted line through class 0."""
    rows, columns = np.indices(SHAPE)
    return columns > 40 + rows // 3


def write_labeled_series(directory, labels, valid_mask, band_count=3, **mask_keys):
    """Write two dates and return their config. Where `valid_mask` is True, exactly one band of one date has data."""
    rows, _ = np.indices(valid_mask.shape)
    is_even_row = rows % 2 == 0
    for date, is_selected in (("2020-01-01", is_even_row), ("2020-02-01", ~is_even_row)):
        pixels = np.zeros((band_count, *valid_mask.shape), "uint16")
        pixels[-1] = create_noise(valid_mask.shape) * (valid_mask & is_selected)
        write_raster(directory / f"images/{date}.tif", pixels, nodata=0)
    write_raster(directory / "labels.tif", labels[None])
    return write_layers_config(
        directory, image={"files": "images/{time}.tif"}, mask={"files": "labels.tif", **mask_keys}
    )
