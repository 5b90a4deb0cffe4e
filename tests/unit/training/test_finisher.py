"""Filler samples, which give all ranks equally many steps."""

import numpy as np
import pytest
import torch

import geoload
from tests.support.cuda import copy_to_host, use_device_assembly
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster

SCENE_COUNT = 9
WORLD_SIZE = 8
LABEL_TEXTS = {"single": "1", "multi": "a;b", "regression": "0.5"}


def write_source(directory, label_kind="single"):
    for index in range(SCENE_COUNT):
        transform = TRANSFORM @ TRANSFORM.translation(10 * index, 0)
        write_raster(directory / f"image/{index}.tif", create_noise((2, 4, 4), seed=index), transform=transform)
        write_raster(
            directory / f"mask/{index}.tif", create_noise((1, 4, 4), "uint8", index, high=4), transform=transform
        )
    rows = [f"{index},{LABEL_TEXTS[label_kind]}\n" for index in range(SCENE_COUNT)]
    (directory / "scenes.csv").write_text("scene,label\n" + "".join(rows))
    return write_layers_config(
        directory,
        image={"files": "image/{scene}.tif"},
        after={"files": "image/{scene}.tif"},
        mask={"files": "mask/{scene}.tif"},
        height={"files": "mask/{scene}.tif", "kind": "values"},
        scenes="scenes.csv",
    )


def read_all_ranks(dataset, **options):
    """Return the samples of all ranks as one batch, in the order of the epoch."""
    streams = [
        geoload.TileStream(dataset, batch_size=1, rank=rank, world_size=WORLD_SIZE, **options)
        for rank in range(WORLD_SIZE)
    ]
    batches = [batch for step in zip(*streams, strict=True) for batch in step]
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


def assert_fillers_follow_real_samples(samples):
    for key in ("valid", "after_valid"):
        assert samples[key].flatten(1).sum(dim=1).tolist() == [16] * 9 + [0] * 7
    expected_masks = np.concatenate([create_noise((1, 4, 4), "uint8", index, high=4) for index in range(SCENE_COUNT)])
    assert samples["mask"][samples["mask"] != -100].sum() == expected_masks.sum()
    assert (samples["mask"][9:] == -100).all()
    assert samples["height"].nansum() == expected_masks.sum()
    assert samples["height"][9:].isnan().all()
    assert torch.equal(samples["image"][9:], samples["image"][:7])


@pytest.mark.parametrize(
    ("label_kind", "real_label", "filler_label"),
    [("single", 1, -100), ("multi", [1, 1], [0, 0]), ("regression", 0.5, np.nan)],
)
def test_filler_samples_are_invalid_and_unlabeled(tmp_path, label_kind, real_label, filler_label):
    samples = read_all_ranks(geoload.TileDataset(write_source(tmp_path, label_kind), normalize="raw"))
    assert_fillers_follow_real_samples(samples)
    np.testing.assert_array_equal(samples["label"], [real_label] * 9 + [filler_label] * 7)


def test_filler_samples_with_device_assembly(tmp_path, monkeypatch):
    dataset = geoload.TileDataset(write_source(tmp_path), normalize="raw", augment="d4")
    assert_fillers_follow_real_samples(copy_to_host(read_all_ranks(dataset, device=use_device_assembly(monkeypatch))))


def test_transform_receives_filler_samples_without_labels(tmp_path):
    def count_labeled_pixels(sample):
        return sample | {"labeled_count": (sample["mask"] >= 0).sum()}

    samples = read_all_ranks(
        geoload.TileDataset(write_source(tmp_path), normalize="raw", transform=count_labeled_pixels)
    )
    assert_fillers_follow_real_samples(samples)
    assert samples["labeled_count"].tolist() == [16] * 9 + [0] * 7


def test_shuffled_and_each_once_streams_have_only_real_samples(tmp_path):
    dataset = geoload.TileDataset(write_source(tmp_path), normalize="raw")
    assert read_all_ranks(dataset, shuffle=True)["valid"].sum() == 16 * 16
    valid_count = 0
    for rank in range(WORLD_SIZE):
        stream = geoload.TileStream(dataset, batch_size=1, rank=rank, world_size=WORLD_SIZE, each_once=True)
        valid_count += sum(batch["valid"].sum() for batch in stream)
    assert valid_count == 9 * 16
