"""The example programs learn from the sample imagery."""

import pytest

import geoload
from tests.support.flood_dataset import write_flood_config
from tests.support.reference import read_masked
from tests.support.sample_data import get_sample_path
from tests.support.samples import read_scene

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")

MIN_EUROSAT_ACCURACY = 0.3  # Random guesses score 0.1.


def test_eurosat_example_beats_chance():
    from examples.eurosat import train_classifier

    assert train_classifier(str(get_sample_path("real/eurosat_ms")), epoch_count=8) > MIN_EUROSAT_ACCURACY


def test_flood_example_beats_the_majority_class_and_writes_a_map(copy_shipped_config, tmp_path):
    from examples.floods import train_segmenter

    config_path = write_flood_config(copy_shipped_config)
    (validation_mask,) = geoload.TileDataset(config_path, split="val").to_tensor_dataset("mask").tensors
    majority_accuracy = (validation_mask == 0).sum() / (validation_mask >= 0).sum()
    assert train_segmenter(config_path, 3, tmp_path / "maps") > majority_accuracy + 0.05
    (map_path,) = (tmp_path / "maps").glob("*.tif")
    labels = read_scene(geoload.open(config_path))["mask"]
    assert (read_masked(map_path)[0] == labels)[labels >= 0].mean() > 0.8


def test_in_memory_example_beats_chance():
    from examples.in_memory import compute_test_accuracy

    assert compute_test_accuracy(str(get_sample_path("real/eurosat_ms/{label}/*.tif"))) > MIN_EUROSAT_ACCURACY
