"""Batches that the Triton kernel assembles equal the CPU's. Without a GPU, Triton's interpreter runs the kernel."""

import numpy as np
import pytest
import torch

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.cuda import ASSEMBLING_DEVICE, copy_to_host, use_device_assembly
from tests.support.random_sources import DTYPES, write_random_source
from tests.support.samples import assert_same_bits
from tests.support.streams import read_single_batch
from tests.support.transform_source import write_pattern_source

FILTER_TOLERANCE = 1e-5  # It is relative to the largest normalized value, as docs/guide/gpu.md states.
HAS_GPU = ASSEMBLING_DEVICE == "cuda"
SAMPLE_COUNT = 24 if HAS_GPU else 2  # The interpreter takes milliseconds for each block of pixels.


@pytest.fixture
def device(monkeypatch):
    return use_device_assembly(monkeypatch)


def create_random_dataset(directory, generator, dtype, augment):
    """Return random crops of a random source, with random bands, dates, views and splits."""
    has_split = generator.random() < 0.5
    shape = [(23, 29), (30, 540), (530, 20)][generator.integers(3)]
    band_count = generator.choice([1, 3, 18])
    date_count = generator.choice([1, 1, 2])
    source = write_random_source(directory, generator, dtype, shape, band_count, date_count, 16 if has_split else None)
    height, width = generator.integers(3, 70 if HAS_GPU else 19, 2).tolist()
    return geoload.TileDataset(
        source.config,
        size=width if augment == "d4" else (height, width),
        split="train" if has_split else None,
        bands=[None, ["radar.2", "1", None]][generator.integers(2)],
        steps=3 if date_count > 1 else None,
        sampler=geoload.RandomCrops(SAMPLE_COUNT),
        augment=augment,
        views=[None, None, 2][generator.integers(3)],
    )


def read_on_host_and_device(dataset, device, device_cache=0, **options):
    dataset.set_epoch(0)
    expected = read_single_batch(dataset, **options)
    dataset.set_epoch(0)
    actual = read_single_batch(dataset, device=device, device_cache=device_cache, **options)
    assert {tensor.device.type for tensor in actual.values()} == {device}
    return copy_to_host(actual), expected


def assert_same_tensors(actual, expected):
    """Assert equal bits, also for bfloat16, and equal strides."""
    for batch in (actual, expected):
        for key, tensor in batch.items():
            if tensor.dtype == torch.bfloat16:
                batch[key] = tensor.view(torch.int16)
    assert_same_bits(actual, expected)
    assert actual["image"].squeeze().stride() == expected["image"].squeeze().stride()


@pytest.mark.parametrize("augment", [None, "d4"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_unfiltered_batch_has_the_cpus_bits(tmp_path, device, dtype, augment):
    generator = np.random.default_rng([DTYPES.index(dtype), augment is None])
    dataset = create_random_dataset(tmp_path, generator, dtype, augment)
    options = {
        "dtype": [torch.float32, torch.float16, torch.bfloat16][generator.integers(3)],
        "channels_last": not dataset.tileset.layers["image"].series and generator.random() < 0.5,
        "device_cache": [0, "100MB"][generator.integers(2)],
    }
    assert_same_tensors(*read_on_host_and_device(dataset, device, **options))


@pytest.mark.parametrize("dtype", DTYPES)
def test_resampled_images_are_within_tolerance_and_other_keys_are_equal(tmp_path, device, dtype):
    generator = np.random.default_rng([DTYPES.index(dtype), 2])
    augment = geoload.RandomAffine(scale=(0.125 if HAS_GPU else 0.6, 2), degrees=180, flips=True)
    dataset = create_random_dataset(tmp_path, generator, dtype, augment)
    actual, expected = read_on_host_and_device(dataset, device, device_cache=[0, "100MB"][generator.integers(2)])
    for key in ("image", "radar"):
        expected_image = expected.pop(key)
        tolerance = FILTER_TOLERANCE * expected_image.abs().max()
        torch.testing.assert_close(actual.pop(key), expected_image, rtol=0, atol=tolerance)
    assert_same_bits(actual, expected)


@pytest.mark.parametrize("device_cache", [0, "100MB"])
def test_every_backend_gives_the_cpus_bits(tmp_path, open_with_backend, device, device_cache):
    dataset = geoload.TileDataset(
        open_with_backend(write_pattern_source(tmp_path)),
        size=128 if HAS_GPU else 16,
        split="train",
        bands=["radar.1", "3", None],
        sampler=geoload.RandomCrops(SAMPLE_COUNT),
        augment="d4",
    )
    assert_same_bits(*read_on_host_and_device(dataset, device, device_cache))


@pytest.mark.parametrize("values", ["float16", "float32"])
def test_normalized_store_gives_the_cpus_bits(tmp_path, imagery_directory, device, values):
    write_store(geoload.open(imagery_directory), tmp_path / "store", values=values)
    dataset = geoload.TileDataset(tmp_path / "store", size=16, sampler=geoload.RandomCrops(SAMPLE_COUNT))
    assert_same_bits(*read_on_host_and_device(dataset, device))


@pytest.mark.filterwarnings("ignore:overflow encountered:RuntimeWarning")  # The interpreter computes with NumPy.
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("augment", [None, geoload.RandomAffine(scale=(0.7, 0.7))])
def test_overflowing_values_stay_finite(imagery_directory, device, dtype, augment):
    small_values = dict.fromkeys(["B02", "B03", "B8A"], 1e-36)
    normalize = {"mean": small_values, "std": small_values, "check_values": False}
    dataset = geoload.TileDataset(
        imagery_directory, size=8, normalize=normalize, sampler=geoload.RandomCrops(2), augment=augment
    )
    actual, expected = read_on_host_and_device(dataset, device, dtype=dtype)
    assert actual["image"].isfinite().all()
    torch.testing.assert_close(actual["image"], expected["image"], rtol=FILTER_TOLERANCE if augment else 0, atol=0)
