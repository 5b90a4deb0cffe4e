"""`TileDataset` in one process."""

from pathlib import Path

import numpy as np
import pytest
import torch
from affine import Affine
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset, default_collate

import geoload
from tests.support.imagery import create_coordinate_pixels, create_noise, write_raster
from tests.support.reference import crop_with_padding
from tests.support.samples import assert_same_bits
from tests.support.streams import read_locations


@pytest.mark.parametrize(
    ("scene_shapes", "expected_size"),
    [([(64, 48)] * 2, (64, 48)), ([(512, 512)], (512, 512)), ([(513, 9)], (256, 256)), ([(9, 9), (8, 8)], (256, 256))],
)
def test_default_size_is_common_chip_size_or_256(tmp_path, scene_shapes, expected_size):
    for index, shape in enumerate(scene_shapes):
        write_raster(tmp_path / f"{index}.tif", create_noise((1, *shape)))
    assert geoload.TileDataset(tmp_path)[0]["valid"].shape == expected_size


def test_default_grid_covers_every_pixel_once(tmp_path):
    pixels = create_coordinate_pixels(2, 37, 53)
    dataset = geoload.TileDataset(write_raster(tmp_path / "a.tif", pixels), size=16, normalize="raw")
    expected_origins = [[row, column] for row in (0, 16, 32) for column in (0, 16, 32, 48)]
    assert [sample["origin"].tolist() for sample in dataset] == expected_origins
    assert sum(sample["valid"].sum() for sample in dataset) == 37 * 53
    np.testing.assert_array_equal(dataset[-1]["image"], crop_with_padding(pixels, 32, 48, 16, 16))


def test_crops_follow_torch_generator_until_epoch_is_set(imagery_directory):
    dataset = geoload.TileDataset(imagery_directory, size=8, sampler=geoload.RandomCrops(12))
    loader = DataLoader(dataset, batch_size=5)
    torch.manual_seed(1)
    first_epoch = read_locations(loader)
    second_epoch = read_locations(loader)
    torch.manual_seed(1)
    assert read_locations(loader) == first_epoch != second_epoch

    dataset.set_epoch(3)
    assert read_locations(loader) == read_locations(loader) == read_locations(DataLoader(dataset, batch_size=2))
    reseeded_dataset = geoload.TileDataset(imagery_directory, size=8, sampler=geoload.RandomCrops(12), seed=1)
    reseeded_dataset.set_epoch(3)
    assert read_locations(DataLoader(reseeded_dataset)) != read_locations(loader)


SAMPLE_MUTATIONS = {
    "none": lambda samples: None,
    "reverse": lambda samples: samples.reverse(),
    "remove sample": lambda samples: samples.pop(),
    "replace tensor": lambda samples: [sample.update(image=sample["image"] * 2) for sample in samples],
    "add key": lambda samples: [sample.update(extra=1) for sample in samples],
    "transpose in place": lambda samples: [sample["image"].transpose_(1, 2) for sample in samples],
    "zero in place": lambda samples: samples[1]["image"].zero_(),
}


@pytest.mark.parametrize("mutate_samples", SAMPLE_MUTATIONS.values(), ids=SAMPLE_MUTATIONS)
def test_batch_reflects_mutations_by_collate_function(imagery_directory, mutate_samples):
    def collate_mutated(samples):
        mutate_samples(samples)
        return default_collate(samples)

    dataset = geoload.TileDataset(imagery_directory, size=8)
    expected = collate_mutated([dataset[index] for index in range(3)])
    actual = next(iter(DataLoader(dataset, batch_size=3, collate_fn=collate_mutated)))
    assert_same_bits(actual, expected)


def test_overridden_getitem_is_called_or_refused(imagery_directory):
    class DoubledDataset(geoload.TileDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["image"] * 2

    batch = next(iter(DataLoader(DoubledDataset(imagery_directory), batch_size=2)))
    assert torch.equal(batch[1], geoload.TileDataset(imagery_directory)[1]["image"] * 2)
    with pytest.raises(geoload.GeoloadError, match="overrides `__getitem__`"):
        geoload.TileStream(DoubledDataset(imagery_directory), batch_size=2)
    with pytest.raises(geoload.GeoloadError, match="overrides `__getitem__`"):
        DoubledDataset(imagery_directory).to_tensor_dataset()


def test_concatenated_datasets_load(imagery_directory):
    dataset = geoload.TileDataset(imagery_directory)
    assert len(read_locations(DataLoader(ConcatDataset([dataset, dataset]), batch_size=3))) == 20


def count_file_descriptors():
    return len(list(Path("/dev/fd").iterdir()))


def test_many_datasets_hold_few_file_descriptors(imagery_directory):
    tileset = geoload.open(imagery_directory)
    initial_count = count_file_descriptors()
    datasets = [geoload.TileDataset(tileset, normalize="raw") for _ in range(200)]
    assert count_file_descriptors() - initial_count < len(datasets) / 10


def test_saved_normalization_is_refused_for_other_units_or_pixel_size(tmp_path):
    pixels = create_noise((1, 9, 9))
    scaled_path = write_raster(tmp_path / "a.tif", pixels, scales=[1e-4])
    unscaled_path = write_raster(tmp_path / "b.tif", pixels)
    for training_path, evaluation_path in ((scaled_path, unscaled_path), (unscaled_path, scaled_path)):
        with pytest.raises(geoload.GeoloadError, match="units differ"):
            geoload.TileDataset(evaluation_path, normalize=geoload.TileDataset(training_path).normalization)

    coarse_path = write_raster(tmp_path / "c.tif", pixels * 1e-4, transform=Affine.scale(30, -30))
    normalization = geoload.TileDataset(scaled_path).normalization
    with pytest.raises(geoload.ArgumentError, match="pixels of 30 x 30"):
        geoload.TileDataset(coarse_path, normalize=normalization)
    del normalization["pixel_size"]
    actual = geoload.TileDataset(coarse_path, normalize=normalization)[0]["image"]
    np.testing.assert_allclose(actual, geoload.TileDataset(scaled_path)[0]["image"], atol=1e-6)


def test_to_tensor_dataset_holds_requested_keys(imagery_directory):
    dataset = geoload.TileDataset(imagery_directory, size=100)
    tensor_dataset = dataset.to_tensor_dataset("valid", "image")
    assert type(tensor_dataset) is TensorDataset
    assert len(tensor_dataset) == len(dataset)
    for (valid, image), sample in zip(tensor_dataset, dataset, strict=True):
        assert torch.equal(valid, sample["valid"])
        assert torch.equal(image, sample["image"])
    with pytest.raises(geoload.GeoloadError, match="no key 'mask'"):
        dataset.to_tensor_dataset("mask")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size is 0"),
        ({"size": 64.0}, "size is 64.0"),
        ({"seed": -1}, "seed is -1"),
        ({"sampler": geoload.RandomCrops}, "sampler is"),
        ({"sampler": geoload.RandomCrops(0)}, "length of RandomCrops is 0"),
        ({"sampler": geoload.GridTiles(-4)}, "stride is -4"),
        ({"bands": [0, 1]}, "no band '0'"),
    ],
)
def test_invalid_arguments_raise_at_construction(imagery_directory, options, message):
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.TileDataset(imagery_directory, **options)
