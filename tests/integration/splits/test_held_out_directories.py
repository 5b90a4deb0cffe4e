"""A held-out directory that is opened alone must be normalized with the training parameters."""

import numpy as np
import pytest

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import create_noise, write_layers_config
from tests.support.split_scenes import write_scene


@pytest.fixture
def shifted_data(tmp_path):
    """Return a directory whose validation scene is brighter than its training scene."""
    write_scene(tmp_path / "data/train/images/a.tif", 0)
    write_scene(tmp_path / "data/val/images/b.tif", 1, offset=50)
    return tmp_path / "data"


def test_held_out_directory_requires_training_statistics(shifted_data, open_with_backend):
    train = geoload.TileDataset(shifted_data / "train")
    tileset = open_with_backend(shifted_data / "val/images")
    with pytest.raises(geoload.ArgumentError, match=r"beside the directory 'train'.*normalize=train\.normalization"):
        geoload.TileDataset(tileset)
    with pytest.raises(geoload.ArgumentError, match=r"normalize=train\.normalization"):
        tileset.read("b", 0, 0, 8, 8, "minmax")
    train_pixels = create_noise((1, 8, 8), seed=0, high=200)
    val_pixels = create_noise((1, 8, 8), seed=1, high=200) + 50
    actual = geoload.TileDataset(tileset, normalize=train.normalization)[0]["image"]
    np.testing.assert_allclose(actual, (val_pixels - train_pixels.mean()) / train_pixels.std(), atol=1e-5)
    np.testing.assert_array_equal(geoload.TileDataset(tileset, normalize="raw")[0]["image"], val_pixels)


def test_held_out_statistics_are_used_if_configured_or_without_training_data(shifted_data, tmp_path):
    path = write_layers_config(tmp_path, image={"files": "data/val"}, split={"directories": False})
    assert geoload.TileDataset(path)[0]["image"].mean() == pytest.approx(0, abs=1e-5)
    (shifted_data / "train/images/a.tif").rename(shifted_data / "train/images/main.py")
    assert geoload.TileDataset(shifted_data / "val")[0]["image"].mean() == pytest.approx(0, abs=1e-5)


def test_extra_layer_without_parameters_requires_training_statistics(shifted_data, tmp_path):
    write_scene(shifted_data / "val/radar/b.tif", 1)
    path = write_layers_config(
        tmp_path, image={"files": "data/val/images"}, radar={"files": "data/val/radar/{scene}.tif"}
    )
    normalization = geoload.TileDataset(shifted_data / "train").normalization
    with pytest.raises(geoload.ArgumentError, match="layer 'radar' would be normalized by its own statistics"):
        geoload.TileDataset(path, normalize=normalization)
    assert "radar" not in geoload.TileDataset(path, normalize=normalization, layers=[])[0]


def test_layer_that_shares_statistics_uses_training_parameters(tmp_path):
    for position, path in enumerate(("train/a.tif", "val/before/b.tif", "val/after/b.tif")):
        write_scene(tmp_path / path, min(position, 1), descriptions=["red"])
    normalization = geoload.TileDataset(tmp_path / "train").normalization
    path = write_layers_config(tmp_path, image={"files": "val/before"}, after={"files": "val/after/{scene}.tif"})
    sample = geoload.TileDataset(path, normalize=normalization)[0]
    np.testing.assert_array_equal(sample["after"], sample["image"])


def test_float_store_of_held_out_directory_requires_training_statistics(shifted_data, tmp_path):
    tileset = geoload.open(shifted_data / "val")
    with pytest.raises(geoload.ArgumentError, match=r"normalize=train\.normalization"):
        write_store(tileset, tmp_path / "val.zarr", values="float32")
    normalization = geoload.TileDataset(shifted_data / "train").normalization
    write_store(tileset, tmp_path / "val.zarr", values="float32", normalize=normalization)
    assert geoload.TileDataset(tmp_path / "val.zarr").normalization["mean"] == normalization["mean"]
