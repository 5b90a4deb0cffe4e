"""The order, indices and labels of `PointCrops` samples."""

import numpy as np
import pytest
import shapely
from affine import Affine
from torch.utils.data import default_collate

import geoload
from geoload.utils.arithmetic import ceil_div
from geoload.utils.hashing import hash_json
from tests.support.imagery import write_raster
from tests.support.samples import assert_same_bits
from tests.support.vector_files import write_features

# Each point is (longitude, latitude). Scene 0 starts at 10 degrees east and scene 1 at 20, with pixels of 0.1 degrees.
POINTS = [(20.25, 49.75), (10.55, 49.45), (20.75, 49.15), (10.15, 49.95)]
EXPECTED_CENTERS = [1022, 55, 1087, 1]


@pytest.fixture
def source(tmp_path):
    """Two scenes whose pixels hold 1000 * scene + 10 * row + column. Only the first pixel of scene 0 is nodata."""
    for index, label in enumerate(["crop", "water"]):
        pixels = (1000 * index + np.arange(100)).reshape(1, 10, 10).astype("uint16")
        transform = Affine(0.1, 0, 10 + 10 * index, 0, -0.1, 50)
        write_raster(
            tmp_path / "scenes" / label / f"{index}.tif", pixels, crs="EPSG:4326", transform=transform, nodata=0
        )
    return tmp_path / "scenes/*/*.tif"


def write_points(directory, points=POINTS, labels=None):
    lines = ["lon,lat" if labels is None else "lon,lat,label"]
    for index, (longitude, latitude) in enumerate(points):
        lines.append(f"{longitude},{latitude}" if labels is None else f"{longitude},{latitude},{labels[index]}")
    path = directory / "points.csv"
    path.write_text("\n".join(lines))
    return path


def create_dataset(source, path, **options):
    return geoload.TileDataset(source, size=3, normalize="raw", sampler=geoload.PointCrops(path, **options))


def read_samples(dataset):
    (batch,) = geoload.TileStream(dataset, batch_size=len(dataset))
    assert_same_bits(batch, default_collate([dataset[index] for index in range(len(dataset))]))
    return batch


def test_samples_follow_file_order_with_point_index_and_label(source, tmp_path, open_with_backend):
    dataset = create_dataset(open_with_backend(source), write_points(tmp_path, labels=["oak", "ash", "", "oak"]))
    samples = read_samples(dataset)
    assert samples["image"][:, 0, 1, 1].tolist() == EXPECTED_CENTERS
    assert samples["point_index"].tolist() == [0, 1, 2, 3]
    assert samples["label"].tolist() == [1, 0, -100, 1]
    assert dataset.normalization["classes"]["label"] == ["ash", "oak"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["7", "3", "7", "0"], [7, 3, 7, 0]),
        (["0.5", "2", "", "-1.25"], [0.5, 2, np.nan, -1.25]),
        (["a;b", "b", "", "a"], [[1, 1], [0, 1], [0, 0], [1, 0]]),
    ],
)
def test_label_kinds_match_those_of_scene_labels(source, tmp_path, labels, expected):
    samples = read_samples(create_dataset(source, write_points(tmp_path, labels=labels)))
    np.testing.assert_array_equal(samples["label"], expected)


def test_point_labels_replace_scene_labels_and_keep_their_class_indices(source, tmp_path):
    template = tmp_path / "scenes/{label}/{scene}.tif"
    for labels, expected in ((None, [1, 0, 1, 0]), (["water"] * 4, [1] * 4), (["0.5"] * 4, [0.5] * 4)):
        samples = read_samples(create_dataset(template, write_points(tmp_path, labels=labels)))
        assert samples["label"].tolist() == expected


def test_classes_fix_indices_of_file_that_lacks_class(source, tmp_path):
    training = create_dataset(source, write_points(tmp_path, labels=["oak", "ash", "oak", "oak"]))
    path = write_points(tmp_path, labels=["oak"] * 4)
    with pytest.raises(geoload.ArgumentError, match="'oak' is number 0 here and 1"):
        geoload.TileDataset(source, size=3, normalize=training.normalization, sampler=geoload.PointCrops(path))
    assert read_samples(create_dataset(source, path, classes=["ash", "oak"]))["label"].tolist() == [1] * 4


def test_point_index_skips_omitted_points(source, tmp_path):
    path = write_points(tmp_path, [POINTS[0], (0.5, 0.5), POINTS[3], POINTS[1]], labels=[10, 11, 12, 13])
    with pytest.warns(geoload.GeoloadWarning, match="skipped 1 point"):
        samples = read_samples(create_dataset(source, path, min_valid=1))
    assert samples["point_index"].tolist() == [0, 3]
    assert samples["label"].tolist() == [10, 13]


def test_parts_of_multipoint_share_index_and_label(source, tmp_path):
    geometries = [shapely.MultiPoint(POINTS[:2]), shapely.Point(POINTS[2]).buffer(0.01), shapely.Point(POINTS[3])]
    path = write_features(tmp_path / "points.gpkg", geometries, "EPSG:4326", label=[5, 6, 7])
    samples = read_samples(create_dataset(source, path))
    assert samples["image"][:, 0, 1, 1].tolist() == EXPECTED_CENTERS
    assert samples["point_index"].tolist() == [0, 0, 1, 2]
    assert samples["label"].tolist() == [5, 5, 6, 7]


@pytest.mark.parametrize(
    ("scene_indices", "is_refused"),
    [([0, 0, 1], False), ([1, 0, 1], True), ([0] * 1501 + [1, 0] + [1] * 1497, True)],
    ids=["same order", "other order", "other order between hashed windows"],
)
def test_format_1_checkpoint_is_refused_if_order_differs(source, tmp_path, scene_indices, is_refused):
    path = write_points(tmp_path, [(10.55 + 10 * index, 49.45) for index in scene_indices])
    dataset = create_dataset(source, path)
    stream = geoload.TileStream(dataset, batch_size=1)
    hashed_scenes = sorted(scene_indices)[:: ceil_div(len(scene_indices), 1024)]
    state = {
        "epoch": 0,
        "samples": 1,
        "version": next(iter(dataset.tileset.versions.get_format_1_versions())),
        "split": None,
        "size": [3, 3],
        "sampler": f"PointCrops(min_valid=0, min_labelled=0, file={path!r})",
        "length": len(scene_indices),
        "windows": hash_json([[index, 4, 4] for index in hashed_scenes]),
        "seed": 0,
        "shuffle": False,
        "mixing by local_copy": None,
    }
    if is_refused:
        with pytest.raises(geoload.ArgumentError, match="PointCrops windows were ordered by scene"):
            stream.load_state_dict(state)
    else:
        stream.load_state_dict(state)
        assert [batch["scene"].item() for batch in stream] == scene_indices[1:]
