"""The validity of each extra image layer, as the sample key `NAME_valid`."""

import numpy as np
import pytest
import safetensors.numpy

import geoload
from tests.support.cuda import copy_to_host, use_device_assembly
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.network import send_request
from tests.support.reference import crop_with_padding
from tests.support.samples import read_scene
from tests.support.streams import read_single_batch


@pytest.fixture
def after_pixels():
    pixels = create_noise((2, 48, 48), seed=1)
    pixels[:, 3:20, 5:9] = 0
    pixels[0, 30:40] = 0  # The other band keeps these pixels valid.
    return pixels


@pytest.fixture
def layer_settings(tmp_path, after_pixels):
    write_raster(tmp_path / "pre.tif", create_noise((2, 48, 48)))
    write_raster(tmp_path / "post.tif", after_pixels, nodata=0)
    return {"image": {"files": "pre.tif"}, "after": {"files": "post.tif"}}


def test_extra_layer_has_separate_validity(tmp_path, layer_settings, after_pixels, open_with_backend):
    sample = open_with_backend(write_layers_config(tmp_path, **layer_settings)).read("pre", -4, 2, 60, 30)
    assert sample["after_valid"].dtype == np.bool_
    np.testing.assert_array_equal(sample["after_valid"], crop_with_padding(after_pixels.any(axis=0), -4, 2, 60, 30))
    np.testing.assert_array_equal(sample["valid"], crop_with_padding(np.ones((48, 48), bool), -4, 2, 60, 30))


@pytest.mark.parametrize("is_assembled_on_device", [False, True])
def test_validity_is_augmented_and_clipped_with_its_layer(
    tmp_path, layer_settings, monkeypatch, is_assembled_on_device
):
    device = use_device_assembly(monkeypatch) if is_assembled_on_device else "cpu"
    source = write_layers_config(tmp_path, **layer_settings, split={"train": 0.7, "val": 0.3, "block": 16})
    dataset = geoload.TileDataset(source, size=20, split="train", augment="d4", normalize="raw")
    batch = copy_to_host(read_single_batch(dataset, device=device))
    np.testing.assert_array_equal(batch["after_valid"], batch["after"].any(dim=1))
    assert not batch["valid"].all()
    assert not (batch["after_valid"] & ~batch["valid"]).any()
    assert (batch["valid"] & ~batch["after_valid"]).any()


def test_series_has_validity_for_each_date_through_service(tmp_path, layer_settings, after_pixels, serve_source):
    write_raster(tmp_path / "dates/2020-01-01.tif", after_pixels, nodata=0)
    url = serve_source(
        write_layers_config(tmp_path, image=layer_settings["image"], after={"files": "dates/{time}.tif"})
    )
    content = send_request(f"{url}/batch", json={"windows": [[0, 0, 0]], "height": 48, "width": 48, "steps": 2}).data
    expected = np.stack([after_pixels.any(axis=0), np.zeros((48, 48), bool)])
    np.testing.assert_array_equal(safetensors.numpy.load(content)["after_valid"][0], expected)
    assert b'"after_valid.axes": "window,time,y,x"' in content


def test_layer_with_name_of_validity_key_keeps_that_key(tmp_path, layer_settings, after_pixels):
    sample = read_scene(
        geoload.open(write_layers_config(tmp_path, **layer_settings, after_valid={"files": "post.tif"}))
    )
    np.testing.assert_array_equal(sample["after_valid"], after_pixels)
    np.testing.assert_array_equal(sample["after_valid_valid"], after_pixels.any(axis=0))
