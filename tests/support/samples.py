"""Reading samples, and assertions on them."""

import numpy as np


def read_scene(tileset, normalize="raw", scene=0, **options):
    """Return the sample that covers the entire scene at index `scene`."""
    selected = tileset.scenes[scene]
    return tileset.read(selected.id, 0, 0, selected.grid.height, selected.grid.width, normalize, **options)


def assert_matches_masked(image, expected, tolerance=0.0):
    """Assert that `image` equals the masked array `expected`, and holds 0 where that is masked."""
    np.testing.assert_allclose(image, np.ma.filled(expected, 0), rtol=2e-6, atol=tolerance)


def assert_same_bits(actual, expected):
    """Assert that two samples or batches have the same keys, dtypes, shapes and bytes."""
    assert actual.keys() == expected.keys()
    for key in actual:
        actual_array = np.asarray(actual[key])
        expected_array = np.asarray(expected[key])
        assert (actual_array.dtype, actual_array.shape) == (expected_array.dtype, expected_array.shape), key
        assert actual_array.tobytes() == expected_array.tobytes(), key
