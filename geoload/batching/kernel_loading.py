"""Loading the kernels that a batch requires, so that forked workers inherit them and do not each load them."""

from collections.abc import Iterable

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.filesystems.stat_hashes import compute_stat_hashes
from geoload.kernels.labels import copy_labeled_pixels
from geoload.kernels.tile_addresses import TileAddresses
from geoload.kernels.validity import write_valid_mask
from geoload.model.scenes import IGNORE_INDEX


def load_read_kernels(backends: Iterable[LayerBackend]) -> None:
    """Run the kernels for the dtype of each backend on one pixel."""
    pixel_shape = (1, 1, 1, 1)
    parameter = np.ones((1, 1), np.float32)
    valid_mask = np.ones((1, 1, 1), np.bool_)
    for backend in backends:
        values = np.zeros(pixel_shape, backend.dtype)
        addresses = TileAddresses.from_valid_array(values)
        if backend.layer.kind == "classes":
            addresses.copy_into(values)
            copy_labeled_pixels(values[0], valid_mask, valid_mask, IGNORE_INDEX, np.empty((1, 1, 1), np.int64))
        else:
            addresses.normalize_into(np.empty(pixel_shape, np.float32), parameter, parameter)
        write_valid_mask(addresses, valid_mask)
    compute_stat_hashes(np.zeros(1, np.int64))
