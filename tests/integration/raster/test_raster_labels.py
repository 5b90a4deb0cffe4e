"""Label layers that are read from rasters."""

import numpy as np
import pytest

import geoload
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.reference import crop_with_padding
from tests.support.samples import read_scene


def write_labeled_row(directory, labels, nodata=None, **layer):
    """Write a scene of one row whose last image pixel is nodata, with `labels` as (x,) or (band, x)."""
    width = labels.shape[-1]
    image = np.ones((1, 1, width), "uint8")
    image[..., -1] = 0
    write_raster(directory / "a.tif", image, nodata=0)
    write_raster(directory / "m/a.tif", labels.reshape(-1, 1, width), nodata=nodata)
    return write_layers_config(directory, image={"files": "*.tif"}, mask={"files": "m/{scene}.tif", **layer})


@pytest.mark.parametrize(
    ("dtype", "nodata", "layer", "expected_classes", "expected_labels"),
    [
        ("uint8", 255, {}, None, [0, 10, 20, -100]),
        ("float32", None, {"ignore": [255, 20]}, None, [0, 10, -100, -100]),
        ("int16", None, {"classes": {20: "b", 0: "a", 10: "b", 255: "ignore"}}, ["b", "a"], [1, 0, 0, -100]),
        ("uint8", None, {"classes": {255: 1, 20: 300, 10: 0, 0: 0}}, None, [0, 0, 300, 1]),
        ("uint8", 0, {"classes": [255, 20, 10, 0]}, ["255", "20", "10", "0"], [3, 2, 1, 0]),
    ],
)
def test_values_are_mapped_to_classes(
    tmp_path, open_with_backend, dtype, nodata, layer, expected_classes, expected_labels
):
    tileset = open_with_backend(write_labeled_row(tmp_path, np.array([0, 10, 20, 255, 10], dtype), nodata, **layer))
    mask = tileset.read("a", 0, -1, 2, 7, "raw")["mask"]
    assert mask.dtype == np.int64
    assert mask.tolist() == [[-100, *expected_labels, -100, -100], [-100] * 7]
    assert tileset.layers["mask"].classes == expected_classes


def test_mapping_of_values_from_0_to_n_keeps_them_as_class_indices(tmp_path):
    tileset = geoload.open(write_labeled_row(tmp_path, np.array([0, 1, 1], "uint8"), classes={1: "water", 0: "land"}))
    assert read_scene(tileset)["mask"].tolist() == [[0, 1, -100]]
    assert tileset.layers["mask"].classes == ["land", "water"]


def test_regression_targets_are_physical_and_not_normalized(tmp_path, open_with_backend):
    labels = np.array([15, -1, 0, 7], "int16")
    tileset = open_with_backend(write_labeled_row(tmp_path, labels, kind="values", scale=0.1, ignore=[-1]))
    actual = geoload.TileDataset(tileset)[0]["mask"].numpy()
    np.testing.assert_array_equal(actual, np.array([[1.5, np.nan, 0, np.nan]], "float32"), strict=True)


@pytest.mark.parametrize(
    ("labels", "layer", "message"),
    [
        (
            np.array([0, 1, 7, 0], "uint8"),
            {"classes": ["a", "b"]},
            r"m/a\.tif: holds the label values 7, which `classes`",
        ),
        (np.array([0, 0.5, 1], "float32"), {}, r"values 0\.5, which are not integers.*kind: values"),
        (np.zeros((3, 4), "uint8"), {}, "has 3 bands, and a layer of classes has one"),
    ],
)
def test_invalid_class_labels_fail_when_the_dataset_is_created(tmp_path, labels, layer, message):
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.TileDataset(write_labeled_row(tmp_path, labels, **layer), normalize="raw")


def test_labels_are_aligned_with_crops_at_any_offset(tmp_path, open_with_backend):
    image = create_noise((2, 300, 530), high=4)
    labels = create_noise((1, 300, 530), "uint8", seed=1, high=9)
    write_raster(tmp_path / "a.tif", image, nodata=1)
    write_raster(tmp_path / "m/a.tif", labels, nodata=8)
    tileset = open_with_backend(
        write_layers_config(tmp_path, image={"files": "*.tif"}, mask={"files": "m/{scene}.tif"})
    )
    expected_image = np.where(image == 1, 0, image)
    expected_mask = np.where((image != 1).any(axis=0) & (labels[0] != 8), labels[0].astype(int), -100)
    size = (37, 275)
    dataset = geoload.TileDataset(tileset, size=size, sampler=geoload.RandomCrops(16), normalize="raw")
    (batch,) = geoload.TileStream(dataset, batch_size=16)
    for crop, mask, origin in zip(batch["image"], batch["mask"], batch["origin"].tolist(), strict=True):
        np.testing.assert_array_equal(mask, crop_with_padding(expected_mask, *origin, *size))
        np.testing.assert_array_equal(crop, crop_with_padding(expected_image, *origin, *size))


def test_class_indices_that_differ_from_the_training_data_are_rejected(tmp_path):
    for name in ("train/crop/a", "train/forest/b", "val/forest/c"):
        write_raster(tmp_path / f"{name}.tif", create_noise((1, 4, 4)))
    normalization = geoload.TileDataset(tmp_path / "train/{label}/{scene}.tif").normalization
    with pytest.raises(geoload.GeoloadError, match=r"'forest' is number 0 here and 1.*`classes: \[crop, forest\]`"):
        geoload.TileDataset(tmp_path / "val/{label}/{scene}.tif", normalize=normalization)
