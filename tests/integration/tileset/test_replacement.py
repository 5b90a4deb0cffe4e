"""A store, which may be the only copy of its data, is replaced only by a source that contains that data."""

import shutil

import pytest
from affine import Affine
from rasterio.control import GroundControlPoint
from typer.testing import CliRunner

import geoload
from geoload.cli.main import app
from geoload.tileset.export.store_writer import write_store
from tests.support.format_1_store import convert_to_format_1
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.store_scenes import assert_pixels_equal, write_scenes

DISJOINT_PROFILE = {"transform": TRANSFORM @ TRANSFORM.translation(1000, 0)}


@pytest.mark.parametrize(
    ("directory", "scene_ids", "profile"),
    [
        ("other", "wxyz", {}),
        ("other", "abcd", DISJOINT_PROFILE),
        ("other", "abc", {}),
        ("2025/imagery", "wxyz", {}),
        ("2025/imagery", "abcd", DISJOINT_PROFILE),
        ("2025/imagery", "axyz", {}),
    ],
)
def test_store_is_not_replaced_by_a_source_that_lacks_its_scenes(tmp_path, directory, scene_ids, profile):
    store = tmp_path / "tiles.zarr"
    write_store(geoload.open(write_scenes(tmp_path / "imagery")), store)
    source = write_scenes(tmp_path / directory, 1, scene_ids, **profile)
    with pytest.raises(geoload.StorageError, match=r"holds the dataset 'imagery'.*--overwrite") as error:
        write_store(geoload.open(source), store)
    assert error.value.path == str(store)
    assert_pixels_equal(store, 0)


@pytest.mark.parametrize(("directory", "side"), [("other", 32), ("2025/imagery", 16)])
def test_scenes_without_a_crs_are_not_replaced_by_others_with_their_ids(tmp_path, directory, side):
    write_raster(tmp_path / "imagery/0.tif", create_noise((1, 32, 32)), crs=None)
    write_store(geoload.open(tmp_path / "imagery"), tmp_path / "store")
    write_raster(tmp_path / directory / "0.tif", create_noise((1, side, side), seed=1), crs=None)
    with pytest.raises(geoload.StorageError, match="--overwrite"):
        write_store(geoload.open(tmp_path / directory), tmp_path / "store")


def test_overwrite_option_replaces_a_store_of_other_scenes(tmp_path):
    store = tmp_path / "tiles.zarr"
    write_store(geoload.open(write_scenes(tmp_path / "imagery")), store)
    source = write_scenes(tmp_path / "other", 1, "wxyz")
    assert CliRunner().invoke(app, ["tile", str(source), "-o", str(store), "--overwrite"]).exit_code == 0
    assert_pixels_equal(store, 1)


def test_store_in_the_staging_directory_of_a_killed_run_is_not_replaced(tmp_path):
    store = tmp_path / "tiles.zarr"
    (tmp_path / "tiles.zarr.partial").mkdir()
    (tmp_path / "tiles.zarr.partial/made-by-geoload").touch()
    write_store(geoload.open(write_scenes(tmp_path / "imagery")), tmp_path / "tiles.zarr.partial/replaced")
    with pytest.raises(geoload.StorageError, match="--overwrite"):
        write_store(geoload.open(write_scenes(tmp_path / "other", 1, "wxyz")), store)
    assert_pixels_equal(store, 0)


def test_series_is_not_replaced_by_other_dates(tmp_path):
    for year in (2020, 2021):
        write_scenes(tmp_path / f"{year}/imagery/a", 0, [f"{year}-01-01", f"{year}-02-01"])
    write_store(geoload.open(tmp_path / "2020/imagery/{scene}/{time}.tif"), tmp_path / "store")
    with pytest.raises(geoload.StorageError, match="lacks 2 of its 2 scene dates"):
        write_store(geoload.open(tmp_path / "2021/imagery/{scene}/{time}.tif"), tmp_path / "store")


@pytest.mark.parametrize("change", ["resolution", "crs", "moved directory"])
def test_same_scenes_replace_a_store_without_overwrite(tmp_path, change):
    store = tmp_path / "tiles.zarr"
    imagery = write_scenes(tmp_path / "imagery")
    write_store(geoload.open(imagery), store)
    if change == "moved directory":
        source = shutil.move(imagery, tmp_path / "moved")
    else:
        settings = {"resolution": 20} if change == "resolution" else {"crs": "EPSG:3857"}
        source = write_layers_config(tmp_path, name="imagery", image={"files": "imagery"}, **settings)
    write_store(geoload.open(source), store)
    assert geoload.open(store).version == geoload.open(source).version


def test_scene_on_180_degrees_replaces_itself_in_another_crs(tmp_path):
    write_scenes(tmp_path / "imagery", 0, "a", crs="EPSG:32660", transform=Affine(100, 0, 829_000, 0, -100, 1_010_000))
    write_store(geoload.open(tmp_path / "imagery"), tmp_path / "store")
    source = write_layers_config(tmp_path, name="imagery", image={"files": "imagery"}, crs="EPSG:4326")
    write_store(geoload.open(source), tmp_path / "store")
    assert geoload.open(tmp_path / "store").scenes[0].grid.crs == "EPSG:4326"


def test_control_points_distinguish_scenes_with_one_id(tmp_path):
    def create_tileset(directory, longitude):
        corners = [(0, 0), (0, 32), (32, 0)]
        gcps = [GroundControlPoint(row, column, longitude + column / 100, -row / 100) for row, column in corners]
        return geoload.open(write_scenes(tmp_path / directory, 0, "a", gcps=gcps, crs="EPSG:4326", transform=None))

    write_store(create_tileset("2024/imagery", 10), tmp_path / "store")
    with pytest.raises(geoload.StorageError, match="--overwrite"):
        write_store(create_tileset("2025/imagery", 50), tmp_path / "store")
    assert write_store(create_tileset("copy", 10), tmp_path / "store") == 1


def test_store_of_a_validation_directory_is_updated_when_training_data_appears(tmp_path):
    source = write_scenes(tmp_path / "data/val", 0, "a")
    write_store(geoload.open(source), tmp_path / "store")
    write_scenes(tmp_path / "data/train", 1, "b", **DISJOINT_PROFILE)
    assert write_store(geoload.open(source), tmp_path / "store") == 0
    with pytest.raises(geoload.ArgumentError, match="its own statistics"):
        geoload.TileDataset(tmp_path / "store")[0]


def test_splits_of_format_1_are_not_moved_without_overwrite(tmp_path):
    write_scenes(tmp_path / "data/train", 0, "ab", crs=None)
    write_scenes(tmp_path / "data/test", 1, "cd", crs=None)
    store = tmp_path / "store"
    format_1_config = write_layers_config(tmp_path, name="data", image={"files": "data"}, split={"format": 1})
    write_store(geoload.open(format_1_config), store)
    convert_to_format_1(store)
    with pytest.raises(geoload.StorageError, match=r"other regions to .*train.*`split: \{format: 1\}`.*--overwrite"):
        write_store(geoload.open(tmp_path / "data"), store)
    write_store(geoload.open(format_1_config), store)
    write_store(geoload.open(tmp_path / "data"), store, overwrite=True)
    assert len(geoload.TileDataset(store, split="test", normalize="raw")) == 2
