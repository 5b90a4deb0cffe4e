"""Every backend counts the labels that batches hold, which excludes those under missing imagery."""

import json

import numpy as np
import pytest

import geoload
from geoload.inspection.check import check_source
from tests.support.partial_imagery import create_labels, create_valid_mask, write_labeled_series

LABELS = create_labels()
VALID_MASK = create_valid_mask()


@pytest.mark.parametrize("band_count", [3, 40])  # 40 bands make the image's tiles smaller than the labels'.
def test_stats_and_check_count_labels_under_valid_imagery(tmp_path, open_backend, band_count):
    tileset = open_backend(write_labeled_series(tmp_path, LABELS, VALID_MASK, band_count))
    stats = tileset.stats("mask")
    assert stats.count.tolist() == [VALID_MASK.sum()]
    np.testing.assert_allclose(stats.mean, LABELS[VALID_MASK].mean())
    report = check_source(tileset).layers["mask"]
    assert list(report.classes.values()) == np.bincount(LABELS[VALID_MASK]).tolist()
    assert report.valid_share == pytest.approx(VALID_MASK.mean())


def test_split_stats_count_labels_in_samples_of_split(tmp_path, open_backend):
    config_path = write_labeled_series(tmp_path, LABELS, VALID_MASK)
    config = json.loads(config_path.read_text()) | {"split": {"train": 0.5, "val": 0.5, "block": 100}}
    config_path.write_text(json.dumps(config))
    tileset = open_backend(config_path)
    masks = np.stack([sample["mask"] for sample in geoload.TileDataset(tileset, split="val", size=100)])
    stats = tileset.stats("mask", "val")
    assert stats.count.tolist() == [(masks >= 0).sum()]
    np.testing.assert_allclose(stats.mean, masks[masks >= 0].mean())
