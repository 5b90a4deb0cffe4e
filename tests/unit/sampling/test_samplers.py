"""Where each sampler places its windows."""

import numpy as np
import pytest
import shapely
from rasterio import warp
from torch.utils.data import default_collate

import geoload
from geoload.sampling import balancing
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.samples import assert_same_bits
from tests.support.streams import read_locations, read_single_batch
from tests.support.vector_files import write_features


@pytest.fixture
def source(tmp_path):
    """A scene whose left half is nodata. Class 1 is a thousandth of the labels, and class 2 lies only on nodata."""
    image = create_noise((2, 300, 600))
    image[..., :300] = 0
    labels = np.zeros((1, 300, 600), "uint8")
    labels[:, 250:260, 505:515] = 1
    labels[:, 200, 10] = 2
    labels[:, :100] = 255
    write_raster(tmp_path / "a.tif", image, nodata=0)
    write_raster(tmp_path / "masks/a.tif", labels, nodata=255)
    mask_layer = {"files": "masks/{scene}.tif", "classes": ["dry", "wet", "lost"]}
    return write_layers_config(tmp_path, image={"files": "a.tif"}, mask=mask_layer)


def read_all_samples(source, sampler, size=32):
    return read_single_batch(geoload.TileDataset(source, sampler=sampler, size=size))


@pytest.mark.parametrize(
    ("stride", "expected_columns"), [(8, [0, 8, 16, 24]), (12, [0, 12, 24]), (20, [0, 20]), (50, [0])]
)
def test_grid_windows_start_at_multiples_of_stride(tmp_path, stride, expected_columns):
    path = write_raster(tmp_path / "a.tif", create_noise((1, 5, 40)))
    dataset = geoload.TileDataset(path, size=16, sampler=geoload.GridTiles(stride))
    assert [sample["origin"].tolist() for sample in dataset] == [[0, column] for column in expected_columns]


def test_grid_keeps_exactly_windows_that_meet_thresholds(source, open_with_backend):
    tileset = open_with_backend(source)
    unfiltered = read_all_samples(tileset, geoload.GridTiles(stride=20))
    valid_fractions = unfiltered["valid"].float().mean(dim=(1, 2))
    labeled_counts = (unfiltered["mask"] != -100).sum(dim=(1, 2))
    is_accepted = (valid_fractions >= 0.375) & (labeled_counts >= 300)
    assert 0 < is_accepted.sum() < len(is_accepted) / 2
    actual = read_all_samples(tileset, geoload.GridTiles(stride=20, min_valid=0.375, min_labelled=300))
    assert_same_bits(actual, {key: tensor[is_accepted] for key, tensor in unfiltered.items()})


def test_random_crops_are_uniform_and_inside_scenes(tmp_path):
    write_raster(tmp_path / "large.tif", create_noise((1, 12, 10)))
    write_raster(tmp_path / "small.tif", create_noise((1, 5, 6)))
    dataset = geoload.TileDataset(tmp_path, size=8, sampler=geoload.RandomCrops(15_000))
    all_locations = read_locations(geoload.TileStream(dataset, batch_size=5000))
    locations, counts = np.unique(all_locations, axis=0, return_counts=True)
    assert locations.tolist() == [[0, row, column] for row in range(5) for column in range(3)] + [[1, 0, 0]]
    np.testing.assert_allclose(counts, [800] * 15 + [3000], rtol=0.12)


def test_random_crops_are_uniform_over_valid_area(source, open_with_backend):
    batch = read_all_samples(open_with_backend(source), geoload.RandomCrops(3000))
    assert batch["valid"].flatten(1).any(dim=1).all()
    _, columns = batch["origin"].T
    fully_valid_columns = columns[columns >= 300]
    counts, _ = np.histogram(fully_valid_columns, 4, (300, 569))
    np.testing.assert_allclose(counts, len(fully_valid_columns) / 4, rtol=0.15)
    # Windows at 31 columns are half valid on average, so they have a weight of 15.5 against the other 269.
    assert 0.04 < 1 - len(fully_valid_columns) / 3000 < 0.075

    filtered_batch = read_all_samples(source, geoload.RandomCrops(200, min_valid=1, min_labelled=1024))
    assert filtered_batch["valid"].all()
    assert (filtered_batch["mask"] >= 0).all()


def test_balanced_crops_contain_rare_class_in_half_of_samples(source, open_with_backend):
    batch = read_all_samples(open_with_backend(source), geoload.BalancedCrops(1000, classes=["dry", 1]))
    has_rare_class = (batch["mask"] == 1).flatten(1).any(dim=1)
    assert 0.45 < has_rare_class.float().mean() < 0.58
    assert (batch["mask"] >= 0).flatten(1).any(dim=1).all()
    assert len(batch["origin"][has_rare_class].unique(dim=0)) > 300  # The class may lie anywhere in the crop.


def test_sample_does_not_depend_on_its_batch(source):
    sampler = geoload.BalancedCrops(40, [0, 1], min_valid=0.9)
    dataset = geoload.TileDataset(source, size=32, sampler=sampler, augment="d4")
    expected = read_single_batch(dataset)
    dataset.set_epoch(0)
    assert_same_bits(default_collate([dataset[index] for index in range(40)]), expected)


def test_balanced_crops_balance_scene_labels(tmp_path):
    for index in range(20):
        label = "rare" if index == 0 else "usual"
        write_raster(tmp_path / label / f"{index}.tif", create_noise((1, 8, 8)))
    batch = read_all_samples(tmp_path / "{label}/{scene}.tif", geoload.BalancedCrops(1000), size=8)
    assert 0.45 < (batch["label"] == 0).float().mean() < 0.55
    assert len(batch["scene"].unique()) == 20


def test_balanced_crops_read_bounded_number_of_label_tiles_at_once(labeled_series_config, monkeypatch):
    dataset = geoload.TileDataset(labeled_series_config, size=8, sampler=geoload.BalancedCrops(600))
    read_classes = balancing.read_classes
    tile_counts = []

    def record_tile_count(backend, windows):
        tile_counts.append(len(windows))
        return read_classes(backend, windows)

    monkeypatch.setattr(balancing, "read_classes", record_tile_count)
    read_single_batch(dataset)
    assert sum(tile_counts) >= 600
    assert max(tile_counts) * 256 * 256 <= 1 << 23


@pytest.mark.parametrize("filename", ["points.gpkg", "points.csv"])
def test_point_crops_are_centered_on_their_points(source, tmp_path, filename):
    pixels = np.array([[255, 510], [2, 598], [150, 400], [900, 900]])
    rows, columns = pixels.T
    longitudes, latitudes = warp.transform("EPSG:32633", "EPSG:4326", *(TRANSFORM @ (columns + 0.5, rows + 0.5)))
    write_features(tmp_path / "points.gpkg", shapely.points(longitudes, latitudes), "EPSG:4326")
    lines = [f"p;{latitude};{longitude}\n" for longitude, latitude in zip(longitudes, latitudes, strict=True)]
    (tmp_path / "points.csv").write_text("Plot;Lat;Lon\n" + "".join(lines))
    with pytest.warns(geoload.GeoloadWarning, match="skipped 1 point outside"):
        batch = read_all_samples(source, geoload.PointCrops(tmp_path / filename), size=33)
    assert (batch["origin"] + 16).tolist() == pixels[:3].tolist()
    assert batch["mask"][:, 16, 16].tolist() == [1, -100, 0]


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        (geoload.GridTiles(min_valid=0.9), {"size": 512}, "None of the 2 windows .* min_valid=0.9"),
        (geoload.RandomCrops(9, min_labelled=2000), {}, "None of .* random windows"),
        (geoload.BalancedCrops(9), {}, "no pixel of lost"),
        (geoload.BalancedCrops(9, ["wte"]), {}, "Did you mean 'wet'"),
        (geoload.BalancedCrops(9), {"layers": []}, "needs a mask of classes"),
        (geoload.GridTiles(min_valid=50), {}, "fraction from 0 to 1"),
        (geoload.GridTiles(min_labelled=1), {"layers": []}, "no layer in use"),
    ],
)
def test_unsatisfiable_sampler_raises_at_construction(source, sampler, options, message):
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.TileDataset(source, sampler=sampler, **{"size": 32} | options)


def test_error_names_class_without_pixels(source):
    source.write_text(source.read_text().replace('"lost"', '"lost", "snow"'))
    with pytest.raises(geoload.GeoloadError, match=r"no pixel of snow. .*classes=\['dry', 'wet', 'lost'\]"):
        geoload.TileDataset(source, sampler=geoload.BalancedCrops(9))
