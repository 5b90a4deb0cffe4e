"""The transforms of bands and labels."""

import pickle

import pytest
import torch
from torchvision.transforms import v2

import geoload
from geoload import transforms
from tests.support.transform_source import CLASS_COUNT, read_crop_batch, write_pattern_source


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """Return 200 samples whose `image` is (sample, date, band, y, x). The transforms do not modify it."""
    directory = tmp_path_factory.mktemp("pattern")
    tileset = geoload.open(write_pattern_source(directory / "source"), cache=directory / "cache")
    return read_crop_batch(tileset, batch_size=200, size=8, normalize="zscore")


def test_band_gain_differs_between_samples_and_not_between_dates(batch):
    ratios = transforms.BandGain(0.2)(batch)["image"] / batch["image"]
    gains = ratios.flatten(3).nanmedian(dim=3).values  # (sample, date, band)
    assert 0.8 <= gains.nan_to_num(1).min() < 0.81
    assert len(gains[:, 0, 0].unique()) > 150
    first_date_gains, second_date_gains = gains[gains.isfinite().all(dim=(1, 2))].unbind(1)
    torch.testing.assert_close(first_date_gains, second_date_gains)


def test_band_noise_has_the_std_of_each_band_and_preserves_zeros(batch):
    image = batch["image"]
    actual = transforms.BandNoise([0, 0, 0, 0, 3])(batch)["image"]
    assert torch.equal(actual[:, :, :4], image[:, :, :4])
    assert not actual[image == 0].any()
    noise = (actual - image)[:, :, 4]
    assert noise[image[:, :, 4] != 0].std() == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(("probability", "expected_band_count"), [(0.3, 3.5), (1, 1)])
def test_unpickled_band_dropout_drops_bands_but_never_all(batch, probability, expected_band_count):
    dropout = pickle.loads(pickle.dumps(transforms.BandDropout(probability)))
    has_values = dropout(batch)["image"].abs().sum(dim=(1, 3, 4)).bool()  # (sample, band)
    assert has_values.sum(dim=1).float().mean() == pytest.approx(expected_band_count, rel=0.08)


def test_band_transforms_run_on_the_device_of_the_batch(batch):
    meta_batch = {key: tensor.to("meta") for key, tensor in batch.items()}
    assert transforms.BandDropout()(transforms.BandGain()(meta_batch))["image"].is_meta


def test_one_hot_gives_exposed_corners_no_class(tmp_path):
    source = write_pattern_source(tmp_path)
    rotation = v2.RandomRotation((30, 30))
    one_hot = transforms.OneHot(CLASS_COUNT)
    rotated = read_crop_batch(source, size=32, transform=rotation)
    expected = (rotated["mask"][:, None] == torch.arange(CLASS_COUNT)[:, None, None]).float()
    assert not expected[:, 0].any()
    assert torch.equal(one_hot(rotated)["mask"], expected)
    for transform in ([rotation, one_hot], v2.RandomApply([rotation, one_hot], 1), [one_hot, rotation]):
        assert torch.equal(read_crop_batch(source, size=32, transform=transform)["mask"], expected)
