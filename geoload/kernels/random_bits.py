"""Random numbers and permutations as pure functions of a key and an index, so that sampling needs no state."""

import numpy as np

from geoload.kernels.jit import inlined, kernel
from geoload.utils.types import IntArray

_FEISTEL_ROUND_COUNT = 12
_MIN_HALF_BIT_COUNT = 3  # With fewer bits, some permutations are clearly more likely than others.


def generate_random_bits(keys: IntArray, indices: IntArray) -> IntArray:
    """Return 63 random bits for each pair of key and index."""
    random_bits = np.empty(len(indices), np.int64)
    _generate_random_bits(keys, indices, random_bits)
    return random_bits


def permute_indices(key: int, length: int, indices: IntArray) -> IntArray:
    """Return the items at `indices` of the random permutation of `range(length)` that `key` selects."""
    permuted_indices = np.empty(len(indices), np.int64)
    _permute_indices(key, length, indices, permuted_indices)
    return permuted_indices


@inlined
def _compute_splitmix64(seed: np.uint64, index: np.uint64) -> np.uint64:
    """Return output `index` of the SplitMix64 generator."""
    state = seed + (index + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel()
def _generate_random_bits(keys: IntArray, indices: IntArray, output: IntArray) -> None:
    for index in range(len(indices)):
        output[index] = _compute_splitmix64(np.uint64(keys[index]), np.uint64(indices[index])) >> np.uint64(1)


@kernel()
def _permute_indices(key: int, length: int, indices: IntArray, output: IntArray) -> None:
    """Apply a Feistel network over the next power of four, repeatedly until the result is below `length`."""
    half_bit_count = np.uint64(_MIN_HALF_BIT_COUNT)
    while 1 << (2 * np.int64(half_bit_count)) < length:
        half_bit_count += np.uint64(1)
    half_mask = (np.uint64(1) << half_bit_count) - np.uint64(1)
    for index in range(len(indices)):
        value = np.uint64(indices[index])
        while True:
            left = value >> half_bit_count
            right = value & half_mask
            for round_index in range(_FEISTEL_ROUND_COUNT):
                round_key = _compute_splitmix64(np.uint64(key), np.uint64(round_index))
                next_right = left ^ (_compute_splitmix64(round_key, right) & half_mask)
                left = right
                right = next_right
            value = left << half_bit_count | right
            if value < np.uint64(length):
                break
        output[index] = value
