"""Statistics, reports and samplers exclude labels under missing imagery, as batches do."""

import json

import numpy as np
import pytest

import geoload
from geoload.cli import info
from tests.support.partial_imagery import SHAPE, create_labels, create_valid_mask, write_labeled_series

LABELS = create_labels()
VALID_MASK = create_valid_mask()


def test_stats_and_percentiles_of_regression_targets_exclude_missing_imagery(tmp_path):
    _, targets = np.indices(SHAPE, "float32")
    tileset = geoload.open(write_labeled_series(tmp_path, targets, VALID_MASK, kind="values"))
    np.testing.assert_allclose(tileset.stats("mask").mean, targets[VALID_MASK].mean(dtype="float64"))
    percentiles = tileset.get_backend("mask").get_percentiles()
    np.testing.assert_allclose(percentiles[:, 0], np.percentile(targets[VALID_MASK], [2, 98]))


def test_info_counts_labels_under_valid_imagery(tmp_path, capsys):
    source = write_labeled_series(tmp_path, LABELS, VALID_MASK)
    info.run_info([str(source)], as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["layers"]["mask"]["stats"]["count"] == [VALID_MASK.sum()]
    masks = np.stack([sample["mask"] for sample in geoload.TileDataset(source, split="train")])
    assert report["splits"]["train"]["classes"]["1"] == pytest.approx(masks[masks >= 0].mean())


def test_creating_dataset_decodes_no_imagery_for_its_labels(tmp_path, decode_calls):
    geoload.TileDataset(write_labeled_series(tmp_path, LABELS, VALID_MASK), normalize="raw")
    assert all(decode_options.is_categorical for _, decode_options, _ in decode_calls)


def sample_balanced_labels(source):
    """Return the labels of 120 class-balanced windows of one pixel."""
    dataset = geoload.TileDataset(source, size=1, sampler=geoload.BalancedCrops(120), normalize="raw")
    return np.concatenate([batch["mask"].numpy().ravel() for batch in geoload.TileStream(dataset, batch_size=120)])


def test_balanced_crops_skip_class_that_lies_only_under_missing_imagery(tmp_path):
    labels = np.where(VALID_MASK, LABELS, np.uint8(2))
    assert set(sample_balanced_labels(write_labeled_series(tmp_path, labels, VALID_MASK))) == {0, 1}
    with pytest.raises(geoload.GeoloadError, match="has no pixel of cloud"):
        sample_balanced_labels(write_labeled_series(tmp_path, labels, VALID_MASK, classes=["land", "water", "cloud"]))


def test_balanced_crops_sample_class_with_one_valid_pixel(tmp_path):
    labels = np.ones((600, 600), "uint8")
    labels[:20] = 0
    valid_mask = labels == 0
    valid_mask[300, 400] = True
    class_counts = np.bincount(sample_balanced_labels(write_labeled_series(tmp_path, labels, valid_mask, band_count=1)))
    assert len(class_counts) == 2
    assert class_counts.min() > 40
