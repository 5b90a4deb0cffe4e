"""The checks of `Lambda`."""

import pytest
import torch
from torchvision.transforms import v2

import geoload
from geoload import transforms
from tests.support.transform_source import read_crop_batch, write_pattern_source


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda image: image, {"takes": {"range": (0, 1)}}, r"takes the range \(0, 1\), and found"),
        (
            lambda image: image.double(),
            {"gives": {"dtype": torch.float32}},
            "gives dtype torch.float32, and found torch.float64",
        ),
        (lambda image: image[:, :2], {"gives": {"channels": 3}}, "gives channels 3, and found 2"),
        (lambda image: (image - 99999).log(), {}, "returned 640 NaN"),
        (lambda image: image.movedim(1, -1), {}, r"swapped the axes of image from \(2, 5, 8, 8\) to \(2, 8, 8, 5\)"),
        (lambda image: image.mT, {}, "swapped the rows and columns"),
        (lambda image: image.flip(-1), {}, "flipped the columns of image alone"),
        (lambda image: image.rot90(1, (-2, -1)), {}, "applied a 90 degree rotation to the pixels of image alone"),
        (lambda image: 1 / 0, {}, "raised ZeroDivisionError"),
    ],
)
def test_error_names_the_step_the_sample_and_the_violation(tmp_path, function, options, message):
    transform = v2.Compose([v2.Identity(), transforms.Lambda(function, "custom", **options)])
    with pytest.raises(geoload.GeoloadError, match=rf"'custom', on scene 'a' at row \d+, column \d+: {message}"):
        read_crop_batch(write_pattern_source(tmp_path), size=8, transform=transform)


def test_error_in_a_batch_names_the_failing_sample():
    images = torch.stack([torch.ones(1, 2, 2), torch.zeros(1, 2, 2)])
    batch = {"image": images, "scene": torch.tensor([4, 5]), "origin": torch.tensor([[0, 0], [6, 7]])}
    with pytest.raises(geoload.ArgumentError, match="'log', on scene 5 at row 6, column 7: returned 4 NaN or infinite"):
        transforms.Lambda(torch.log)(batch)


def test_unknown_constraint_is_rejected():
    with pytest.raises(geoload.ArgumentError, match=r"declares 'chanels'.*channels"):
        transforms.Lambda(torch.log, gives={"chanels": 3})
