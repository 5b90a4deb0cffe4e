"""Stores, checkpoints and normalizations that commit 95555f8 wrote open with the same contents."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
import torch

import geoload
from tests.compatibility import generate
from tests.support.samples import read_scene


def assert_batches_equal(batches, expected_path, ignored_keys=()):
    """Compare the keys that were saved. Later releases may add others."""
    with np.load(expected_path) as expected:
        for key in set(expected) - set(ignored_keys):
            actual = torch.cat([batch[key] for batch in batches]).numpy()
            np.testing.assert_array_equal(actual, expected[key], key, strict=True)


def assert_store_holds_source(store):
    tileset = geoload.open(store)
    assert tileset.scenes.ids == generate.SCENE_IDS
    assert tileset.splits.named("val").regions.scenes.tolist() == [3]
    expected_times = [datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp() for date in generate.DATES]
    for index, expected_label in enumerate(["dry", "wet", "wet", "dry"]):
        sample = read_scene(tileset, scene=index)
        expected_image = np.stack([generate.create_image(index, date_index) for date_index in (0, 1)])
        np.testing.assert_array_equal(sample["image"], expected_image)
        np.testing.assert_array_equal(sample["after"], 2 * expected_image[1])
        expected_mask = np.where(expected_image[0, 0] > 0, generate.create_mask(index)[0].astype(int), -100)
        np.testing.assert_array_equal(sample["mask"], expected_mask)
        assert sample["time"].tolist() == expected_times
        assert tileset.classes[sample["label"]] == expected_label


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_packed_store_holds_its_source(fixtures, compression):
    assert_store_holds_source(fixtures / f"packed-{compression}.zarr")


@pytest.mark.parametrize(("values", "compression"), generate.STORE_FORMS)
def test_store_gives_the_released_samples_and_passes_verify(fixtures, values, compression):
    store = fixtures / f"{values}-{compression}.zarr"
    batches = list(geoload.TileStream(geoload.TileDataset(store, split="val"), batch_size=4))
    # In a packed store, `after` takes the statistics of `image`. A float store keeps the numbers that it holds.
    assert_batches_equal(batches, store.with_suffix(".npz"), ["after"] if values == "packed" else [])
    assert json.loads(generate.run_command("verify", store, "--json"))["faults"] == []


def test_store_is_copied_to_the_current_format_and_its_checkpoint_resumes(fixtures, tmp_path):
    store = shutil.copytree(fixtures / "packed-lz4.zarr", tmp_path / "old.zarr")
    generate.run_command("tile", store, "-o", tmp_path / "new.zarr")
    assert_store_holds_source(tmp_path / "new.zarr")
    stream = generate.create_stream(tmp_path / "new.zarr", "random")
    stream.load_state_dict(json.loads((fixtures / "checkpoint-random.json").read_text()))
    assert_batches_equal(list(stream), fixtures / "checkpoint-random.npz", ["transform"])


def test_store_without_declared_splits_keeps_its_default_splits(fixtures, serve_source):
    expected = json.loads((fixtures / "default-splits.json").read_text())
    store = fixtures / "default-splits.zarr"
    assert geoload.open(store).splits.table.tolist() == expected
    assert geoload.open(serve_source(store)).splits.table.tolist() == expected


@pytest.mark.parametrize("case", generate.CHECKPOINT_CASES)
def test_checkpoint_resumes_with_the_released_samples(fixtures, case):
    stream = generate.create_stream(fixtures / "packed-none.zarr", case)
    stream.load_state_dict(json.loads((fixtures / f"checkpoint-{case}.json").read_text()))
    # The released `transform` ignored the augmentation.
    assert_batches_equal(list(stream), fixtures / f"checkpoint-{case}.npz", ["transform"])


def test_checkpoint_of_another_store_or_sampler_is_refused(fixtures):
    state = json.loads((fixtures / "checkpoint-random.json").read_text())
    with pytest.raises(geoload.ArgumentError, match="its version is"):
        generate.create_stream(fixtures / "float32-none.zarr", "random").load_state_dict(state)
    with pytest.raises(geoload.ArgumentError, match="its sampler is"):
        generate.create_stream(fixtures / "packed-none.zarr", "balanced").load_state_dict(state)


def test_saved_normalization_keeps_the_numbers_of_each_layer(fixtures, tmp_path):
    config_path = generate.write_labeled_series(tmp_path)
    dataset = geoload.TileDataset(config_path, split="val", normalize=fixtures / "normalization.json")
    assert_batches_equal(list(geoload.TileStream(dataset, batch_size=4)), fixtures / "packed-none.npz")
