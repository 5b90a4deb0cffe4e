"""The georeferencing of samples that `augment` has flipped or transposed."""

from functools import lru_cache

import numpy as np

from geoload.kernels.d4 import decode_d4
from geoload.utils.types import FloatArray, IntArray, Shape

# The d4 codes below 4 do not transpose, so they also apply to windows that are not square.
D4_CODE_COUNT_BY_AUGMENTATION = {"flips": 4, "d4": 8}


def apply_d4_to_transforms(transforms: FloatArray, d4_codes: IntArray, size: Shape) -> FloatArray:
    """Return the affines (sample, 6) that map the augmented pixels of windows of `size` to the ground."""
    return (transforms.reshape(-1, 2, 3) @ get_d4_matrices(size)[d4_codes]).reshape(-1, 6)


@lru_cache(maxsize=16)
def get_d4_matrices(size: Shape) -> FloatArray:
    """Return, for each d4 code, the 3 x 3 matrix that maps an augmented (column, row, 1) to the window's."""
    height, width = size
    code_count = D4_CODE_COUNT_BY_AUGMENTATION["d4"]
    flags = decode_d4(np.arange(code_count))
    matrices = np.tile(np.eye(3), (code_count, 1, 1))
    matrices[flags.flip_x, 0] = (-1, 0, width)
    matrices[flags.flip_y, 1] = (0, -1, height)
    matrices[flags.transpose] = matrices[flags.transpose][:, [1, 0, 2]]
    return matrices
