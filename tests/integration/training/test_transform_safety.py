"""Steps of a `transform` keep georeferencing, labels and values correct, or are rejected."""

import copy

import numpy as np
import pytest
import torch
from affine import Affine
from torchvision import tv_tensors
from torchvision.transforms import v2

import geoload
from tests.support.imagery import TRANSFORM, write_layers_config, write_raster
from tests.support.processes import run_python

SHAPE = (24, 32)


@pytest.fixture
def source(tmp_path):
    """Return a config whose bands hold each pixel center's column, row and their sum. The right half is class 1."""
    rows, columns = np.indices(SHAPE) + 0.5
    write_raster(tmp_path / "image.tif", np.stack([columns, rows, rows + columns]).astype("float32"))
    write_raster(tmp_path / "labels.tif", (columns[None] > 16).astype("uint8"))
    return write_layers_config(tmp_path, image={"files": "image.tif"}, mask={"files": "labels.tif"})


def read_sample(source, transform, normalize="raw"):
    dataset = geoload.TileDataset(source, normalize=normalize, transform=transform)
    dataset.set_epoch(0)
    return dataset[0]


@pytest.mark.parametrize(
    "transform",
    [
        v2.Resize((48, 96)),
        v2.Resize((12, 8), antialias=False),
        v2.RandomHorizontalFlip(1),
        v2.RandomRotation((90, 90), expand=True),
        [v2.RandomCrop(20, padding=4), v2.RandomVerticalFlip(1), v2.Resize(40)],
        lambda sample: v2.CenterCrop(10)(sample),
        lambda sample: v2.RandomHorizontalFlip(1)(copy.deepcopy(sample)),
        lambda sample: sample | {key: sample[key].flip(-1) for key in ("image", "mask")},
        lambda sample: sample | {key: sample[key].rot90(1, (-2, -1)) for key in ("image", "valid", "mask")},
        geoload.transforms.BandGain(0),
    ],
)
def test_transform_key_maps_delivered_pixels_to_the_ground(source, transform):
    sample = read_sample(source, transform)
    assert list(sample) == list(read_sample(source, None))
    to_source_pixels = ~TRANSFORM @ Affine(*sample["transform"].tolist())
    row, column = (length // 2 for length in sample["valid"].shape)
    for offset in (0, 1):
        expected = sample["image"][:2, row, column + offset].tolist()
        assert to_source_pixels @ (column + offset + 0.5, row + 0.5) == pytest.approx(expected, abs=1e-3)


def crop_with_slices(sample):
    return sample | {key: sample[key][..., 2:] for key in ("image", "valid", "mask")}


@pytest.mark.parametrize("transform", [v2.RandomRotation((20, 20)), v2.RandomResizedCrop(50), crop_with_slices])
def test_transform_key_is_nan_if_the_pixel_mapping_is_unknown(source, transform):
    assert read_sample(source, transform)["transform"].isnan().all()


@pytest.mark.parametrize(
    "transform",
    [
        v2.ColorJitter(0.2),
        v2.GaussianNoise(),
        v2.RandomAdjustSharpness(2),
        v2.RandomApply([v2.ColorJitter(contrast=0.2)], 1),
        lambda sample: sample | {"image": v2.GaussianNoise()(sample["image"])},
    ],
)
def test_color_transform_is_rejected_on_z_scores_only(source, transform):
    with pytest.raises(geoload.GeoloadError, match=r"would clamp.*BandGain.*BandNoise"):
        read_sample(source, transform, "zscore")
    assert read_sample(source, transform, "percentile")["image"].std() > 0.1


def test_validity_follows_images_that_a_function_flips_without_torchvision(tmp_path):
    pixels = np.arange(48, dtype="uint16").reshape(1, 6, 8)
    write_raster(tmp_path / "image.tif", pixels, nodata=1)
    write_raster(tmp_path / "after.tif", pixels, nodata=2)
    source = write_layers_config(tmp_path, image={"files": "image.tif"}, after={"files": "after.tif"})
    sample = read_sample(source, lambda sample: sample | {key: sample[key].flip(-1) for key in ("image", "after")})
    assert (~sample["valid"]).nonzero().tolist() == [[0, 6]]
    assert (~sample["after_valid"]).nonzero().tolist() == [[0, 5]]


def test_gaussian_noise_without_clipping_is_accepted(source):
    assert read_sample(source, v2.GaussianNoise(clip=False), "zscore")["image"].min() < -1


def test_types_that_a_step_returns_are_preserved_for_the_next_step(source):
    def add_targets(sample):
        boxes = tv_tensors.BoundingBoxes([[0, 0, 4, 4]], format="XYXY", canvas_size=SHAPE)
        return sample | {"boxes": boxes, "edges": tv_tensors.Mask(sample["mask"] * 5)}

    sample = read_sample(source, [add_targets, v2.RandomHorizontalFlip(1)])
    assert sample["boxes"].tolist() == [[28, 0, 32, 4]]
    assert sample["edges"][0].tolist() == [5] * 16 + [0] * 16


def test_function_that_rotates_with_a_fill_exposes_invalid_unlabeled_pixels(source):
    sample = read_sample(source, lambda sample: v2.RandomRotation((45, 45), fill=255)(sample))
    is_exposed = sample["image"][0] == 255
    assert is_exposed.any()
    assert torch.equal(sample["valid"], ~is_exposed)
    assert torch.equal(sample["mask"] == -100, is_exposed)


def test_function_that_imports_torchvision_on_its_first_call_flips_the_mask(source):
    code = """
import sys, geoload

def flip(sample):
    from torchvision.transforms import v2
    return v2.RandomHorizontalFlip(1)(sample)

sample = geoload.TileDataset(sys.argv[1], normalize="raw", transform=flip)[0]
print(sample["image"][0, 0, 0].item(), sample["mask"][0, 0].item())
"""
    assert run_python(code, source) == "31.5 1"
