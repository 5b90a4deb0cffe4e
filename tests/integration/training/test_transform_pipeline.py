"""A dataset's `augment` and `transform` keep all keys aligned, are reproducible, and name the step that fails."""

import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import geoload
from geoload import transforms
from geoload.training.pipeline import TransformPipeline
from tests.support.samples import assert_same_bits
from tests.support.transform_source import read_crop_batch, write_pattern_source

# Each is whether the columns are flipped, and the number of quarter rotations after that.
D4_OPERATIONS = [(is_flipped, rotation_count) for rotation_count in range(4) for is_flipped in (False, True)]
FLIP_OPERATIONS = [(is_flipped, rotation_count) for rotation_count in (0, 2) for is_flipped in (False, True)]


@pytest.fixture
def source(tmp_path):
    return write_pattern_source(tmp_path)


def apply_operation(tensor, is_flipped, rotation_count):
    if is_flipped:
        tensor = tensor.flip(-1)
    return tensor.rot90(rotation_count, (-2, -1))


def find_operation(plain, augmented, sample_index):
    """Return the first operation that maps every pixel key of one plain sample to the augmented one."""
    for operation in D4_OPERATIONS:
        if all(
            torch.equal(apply_operation(plain[key][sample_index], *operation), augmented[key][sample_index])
            for key in ("image", "radar", "valid", "mask")
        ):
            return operation
    pytest.fail(f"No D4 operation gives all keys of sample {sample_index}.")


@pytest.mark.filterwarnings("ignore:size is .* has blocks of at most")
@pytest.mark.parametrize(
    ("augment", "size"), [("flips", (37, 270)), ("flips", 5), ("d4", 270), ("d4", 128), ("d4", 53), ("d4", 5)]
)
def test_augment_applies_the_same_operation_to_every_key(source, augment, size):
    batch_size = 64
    options = {"size": size, "split": "train", "bands": ["3", "radar.1", None], "batch_size": batch_size}
    plain = read_crop_batch(source, **options)
    augmented = read_crop_batch(source, augment=augment, **options)
    actual = {find_operation(plain, augmented, sample_index) for sample_index in range(batch_size)}
    assert actual == set(D4_OPERATIONS if augment == "d4" else FLIP_OPERATIONS)
    assert torch.equal(plain["origin"], augmented["origin"])


def test_d4_rejects_a_size_that_is_not_square(source):
    with pytest.raises(geoload.GeoloadError, match="Make it square"):
        geoload.TileDataset(source, size=(4, 5), augment="d4")


def flip_sample(sample):
    return v2.RandomHorizontalFlip(1)(sample)


@pytest.mark.parametrize(
    "transform",
    [
        v2.Compose([v2.RandomVerticalFlip(), v2.RandomRotation(40), v2.RandomCrop(50, padding=9)]),
        v2.RandomApply([v2.RandomAffine(30, (0.3, 0.3)), transforms.BandGain(0)], p=0.9),
        v2.Pad(6, fill=-100),
        v2.RandomRotation(40, fill=1),
        [transforms.Lambda(torch.Tensor.int, key="mask"), v2.RandomRotation(40)],
        v2.RandomResizedCrop(40, interpolation=v2.InterpolationMode.NEAREST),
        flip_sample,
    ],
)
def test_torchvision_keeps_all_keys_aligned(source, transform):
    batch = read_crop_batch(source, size=64, transform=transform)
    assert {type(tensor) for tensor in batch.values()} == {torch.Tensor}
    assert batch["valid"].dtype == torch.bool

    is_valid_on_any_date = batch["valid"].any(dim=1)
    assert torch.equal(batch["mask"] != -100, is_valid_on_any_date)
    radar_pattern = batch["radar"][:, 0]
    assert torch.equal(batch["mask"][is_valid_on_any_date].long(), radar_pattern[is_valid_on_any_date].long())
    image_pattern = batch["image"][:, :, 0]  # (sample, date, y, x)
    assert torch.equal(image_pattern[batch["valid"]], batch["radar"].expand(-1, 2, -1, -1)[batch["valid"]])

    plain = read_crop_batch(source, size=64)
    assert not torch.equal(batch["mask"][..., :40, :40], plain["mask"][..., :40, :40])


def add_offsets_from_all_generators(sample):
    return sample | {"image": sample["image"] + torch.rand(()) + np.random.rand() + random.random()}


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_random_transforms_are_equal_in_any_worker_and_restore_the_generators(source, start_method):
    steps = [
        add_offsets_from_all_generators,
        v2.RandomRotation(20),
        transforms.BandNoise(),
        transforms.BandDropout(0.5),
    ]
    dataset = geoload.TileDataset(source, size=16, split="val", sampler=geoload.BalancedCrops(6), transform=steps)
    torch_state = torch.get_rng_state()
    python_state = random.getstate()
    stream = geoload.TileStream(dataset, batch_size=3)
    first_epoch = list(stream)
    second_epoch = list(stream)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert random.getstate() == python_state
    assert not torch.equal(first_epoch[0]["image"], second_epoch[0]["image"])

    dataset.set_epoch(1)
    loader = DataLoader(dataset, 3, num_workers=1, multiprocessing_context=start_method)
    for actual, expected in zip(loader, second_epoch, strict=True):
        assert_same_bits(actual, expected)


def test_unpicklable_step_runs_without_workers_and_is_named_with_them(source):
    dataset = geoload.TileDataset(source, transform=transforms.Lambda(lambda image: image * 2, "double"))
    assert torch.equal(dataset[0]["image"], 2 * geoload.TileDataset(source)[0]["image"])
    with pytest.raises(geoload.GeoloadError, match="'double' cannot be pickled for DataLoader workers"):
        list(DataLoader(dataset, num_workers=1, multiprocessing_context="spawn"))


def test_pickled_pipeline_omits_the_scene_ids():
    pipeline = TransformPipeline(transforms.BandGain(), ["image"], [], ["a-scene-id"])
    assert b"a-scene-id" not in pickle.dumps(pipeline)


def test_step_that_resizes_only_the_image_is_rejected(source):
    with pytest.raises(geoload.GeoloadError, match="returned tensors of different sizes"):
        read_crop_batch(source, transform=lambda sample: sample | {"image": sample["image"][..., 1:]})


def test_torchvision_step_after_dropping_valid_is_rejected(source):
    with pytest.raises(geoload.GeoloadError, match="dropped `valid`"):
        read_crop_batch(source, transform=[lambda sample: (sample["image"], sample["mask"]), v2.RandomRotation(9)])
