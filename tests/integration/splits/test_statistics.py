"""Statistics are computed per split, and those of the training split normalize all splits."""

import json
from functools import partial

import numpy as np
import pytest

import geoload
from geoload.inspection.preview import write_preview
from geoload.tileset.export.store_writer import write_store
from tests.support.coordinate_scenes import (
    FRACTIONS,
)
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.processes import run_cli
from tests.support.samples import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore:size is .* has blocks of at most")


@pytest.mark.parametrize(
    ("normalize", "compute_center"), [("zscore", np.mean), ("percentile", partial(np.percentile, q=2))]
)
def test_normalization_uses_statistics_of_the_training_split(tmp_path, open_with_backend, normalize, compute_center):
    for day in (1, 2):
        write_raster(tmp_path / f"a_2020-01-0{day}.tif", create_noise((2, 300, 530), seed=day, high=500), nodata=7)
    tileset = open_with_backend(
        write_layers_config(tmp_path, image={"files": "{scene}_{time}.tif"}, split={"block": 100})
    )
    training_dataset = geoload.TileDataset(tileset, split="train", normalize="raw")
    images, valid_mask = training_dataset.to_tensor_dataset("image", "valid").tensors
    values_by_band = [band[band > 0].double().numpy() for band in images.movedim(2, 0)]
    assert tileset.stats(split="train").count.tolist() == [len(values) for values in values_by_band]
    assert valid_mask.sum() < 0.9 * 2 * 300 * 530
    parameters = geoload.TileDataset(tileset, split="test", normalize=normalize).normalization
    expected = [compute_center(values) for values in values_by_band]
    np.testing.assert_allclose(list(parameters["mean"].values()), expected, rtol=1e-12)


def test_float_store_is_normalized_by_its_training_split(chips):
    declared_tileset = geoload.open(write_layers_config(chips, image={"files": "chips"}, split=FRACTIONS))
    write_store(declared_tileset, chips / "declared", values="float32")
    write_store(geoload.open(chips / "chips"), chips / "undeclared", values="float32")
    actual = geoload.TileDataset(chips / "declared", split="val")[0]
    assert_same_bits(actual, geoload.TileDataset(declared_tileset, split="val")[0])
    with pytest.raises(geoload.GeoloadError, match="statistics of all splits"):
        geoload.TileDataset(chips / "undeclared", split="val")


def test_info_and_preview_show_the_splits(tmp_path, copy_shipped_config):
    config = copy_shipped_config("sen1floods11", "layers:", "split: {block: 128}\nlayers:")
    report = json.loads(run_cli("info", config, "--json").stdout)["splits"]["val"]
    (masks,) = geoload.TileDataset(config, split="val", size=128).to_tensor_dataset("mask").tensors
    assert report["share"] == len(masks) / 16
    water_fraction = (masks == 1).sum() / (masks >= 0).sum()
    assert report["classes"]["water"] == pytest.approx(water_fraction.item())
    write_preview(geoload.open(config), tmp_path / "preview.png", 1, None, None)
    assert (tmp_path / "preview.png").stat().st_size > 100_000
