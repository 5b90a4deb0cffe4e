"""Every backend returns the same values as NumPy for random windows of random files."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from geoload.batching.sample_reader import SampleReader
from geoload.model.windows import Windows
from tests.support.imagery import write_raster
from tests.support.reference import crop_with_padding

NODATA = 7
DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]
TIFF_LAYOUTS = [
    {},
    {"compress": "lzw", "interleave": "band", "blockysize": 7},
    {"tiled": True, "blockxsize": 48, "blockysize": 80, "compress": "zstd"},
    {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "interleave": "band"},
]
# Sides and coordinates near the tile size of 256 are more likely than others.
SIDES = st.one_of(st.integers(1, 40), st.integers(250, 262), st.integers(1, 640))
SHAPES = st.tuples(SIDES, SIDES)
COORDINATES = st.one_of(st.sampled_from([0, 256]), st.integers(-20, 40), st.integers(-300, 700))


class ScenePixels(NamedTuple):
    """The (band, y, x) values of a scene, and a mask that is True where they are valid."""

    values: np.ndarray
    valid_mask: np.ndarray


def create_random_scene(generator, dtype, shape, has_nodata):
    """Return random pixels. Integers cover the entire range of their dtype."""
    is_float = "float" in dtype
    if is_float:
        values = generator.normal(0, 1e4, shape).astype(dtype)
    else:
        values = generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values[values == NODATA] = NODATA + 1
    if has_nodata:
        band_count, height, width = shape
        values[generator.integers(band_count), : height // 2] = NODATA
        right_quarter = values[:, :, width * 3 // 4 :]
        right_quarter[generator.random(right_quarter.shape) < 0.5] = NODATA
        if is_float:
            values[generator.random(shape) < 0.01] = np.nan
    return ScenePixels(values, (values != NODATA) & np.isfinite(values))


def crop_windows(arrays, band_indices, locations, size):
    """Return (window, band, y, x) crops of `arrays`, which has one item for each scene."""
    return np.stack(
        [crop_with_padding(arrays[index][band_indices], row, column, *size) for index, row, column in locations]
    )


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=8, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_random_windows_equal_numpy_reference(tmp_path_factory, open_all_backends, dtype, data):
    directory = tmp_path_factory.mktemp("scenes")
    generator = np.random.default_rng(data.draw(st.integers(0, 1000)))
    band_count = data.draw(st.integers(1, 5))
    scenes = []
    for index, shape in enumerate(data.draw(st.lists(SHAPES, min_size=1, max_size=3))):
        scene = create_random_scene(generator, dtype, (band_count, *shape), has_nodata=data.draw(st.booleans()))
        layout = data.draw(st.sampled_from(TIFF_LAYOUTS))
        write_raster(directory / f"{index}.tif", scene.values, nodata=NODATA, **layout)
        scenes.append(scene)
    compression = data.draw(st.sampled_from(["none", "lz4", "zstd"]))
    # Uploading a store takes longer than opening all other backends, and it is read by the same code as a local one.
    excluded_names = [] if dtype == "uint16" else ["object_store"]
    tilesets = open_all_backends(directory, compression, excluded_names)
    mean = generator.normal(0, 100, band_count)
    std = generator.uniform(0.5, 300, band_count)
    parameters = {"mean": dict(enumerate(mean, 1)), "std": dict(enumerate(std, 1)), "check_values": False}
    location_strategy = st.tuples(st.integers(0, len(scenes) - 1), COORDINATES, COORDINATES)

    for _ in range(3):
        band_indices = data.draw(st.lists(st.integers(0, band_count - 1), min_size=1, max_size=6))
        size = data.draw(SHAPES)
        locations = data.draw(st.lists(location_strategy, min_size=1, max_size=5))
        raw_values = crop_windows([scene.values for scene in scenes], band_indices, locations, size)
        valid_mask = crop_windows([scene.valid_mask for scene in scenes], band_indices, locations, size)
        center = mean[band_indices, None, None].astype("float32")
        multiplier = (1 / std)[band_indices, None, None].astype("float32")
        expected = np.where(valid_mask, (raw_values.astype("float32") - center) * multiplier, 0)
        band_names = [str(index + 1) for index in band_indices]
        for backend_name, tileset in tilesets.items():
            reader = SampleReader(tileset.scenes, tileset.backends, band_names, parameters)
            batch = reader.read_batch(Windows(np.array(locations), size))
            np.testing.assert_array_equal(batch["image"], expected, backend_name, strict=True)
            np.testing.assert_array_equal(batch["valid"], valid_mask.any(axis=1), backend_name, strict=True)
