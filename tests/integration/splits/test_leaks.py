"""Listed splits are rejected if they overlap on one date or share a group."""

import json

import pytest
from affine import Affine

import geoload
from geoload.inspection.check import check_source
from geoload.tileset.export.store_writer import write_store
from tests.support.imagery import TRANSFORM, write_layers_config
from tests.support.split_scenes import get_split_ids, write_scene


def test_overlapping_listed_splits_are_rejected_unless_allowed(tmp_path, open_with_backend):
    write_scene(tmp_path / "data/train/a.tif", 0)
    write_scene(tmp_path / "data/test/b.tif", 0, transform=TRANSFORM @ Affine.translation(7, 0))
    tileset = open_with_backend(tmp_path / "data")
    assert len(geoload.TileDataset(tileset)) == 2
    with pytest.raises(geoload.ConfigError, match=r"'test/b' \(test\) and 'train/a' \(train\).*allow_overlap") as error:
        geoload.TileDataset(tileset, split="train")
    assert error.value.key == ("split", "allow_overlap")
    path = write_layers_config(tmp_path, image={"files": "data"}, split={"allow_overlap": True})
    assert get_split_ids(open_with_backend(path)) == {"train": {"train/a"}, "test": {"test/b"}}


@pytest.mark.parametrize(
    ("names", "template", "is_leak"),
    [
        (["train/a_20200105", "test/b_20200106"], "{split}/{scene}.tif", False),
        (["train/a_20200105", "test/b_2020-01-05"], "{split}/{scene}.tif", True),
        (["train/a_20200105", "train/c_20200106", "test/b"], "{split}/{scene}.tif", True),
        (["train/2020/a", "test/2021/b"], "", False),
        (["train/a_2020-01-05", "test/b_2020-01-06"], "{split}/{scene}_{time}.tif", False),
        (["train/a_2020-01-05", "train/a_2020-01-06", "test/b_2020-01-06T10-00-00"], "*/{scene}_{time}.tif", True),
    ],
)
def test_overlap_counts_only_on_the_same_date(tmp_path, names, template, is_leak):
    for name in names:
        write_scene(tmp_path / f"{name}.tif", 0)
    if is_leak:
        with pytest.raises(geoload.ConfigError, match="allow_overlap"):
            geoload.TileDataset(tmp_path / template, split="train")
    else:
        assert len(geoload.TileDataset(tmp_path / template, split="train")) == 1


def test_numbers_that_resemble_years_do_not_hide_an_overlap(tmp_path):
    for name in ("train/20200105/x1984", "test/20200105/x1992"):
        write_scene(tmp_path / f"same_day/{name}.tif", 0)
    for name, position in (("train/2001", 0), ("test/2002", 0), ("train/7", 1)):
        write_scene(tmp_path / f"2023/{name}.tif", position)
    for directory in ("same_day", "2023"):
        with pytest.raises(geoload.ConfigError, match="The splits leak"):
            geoload.TileDataset(tmp_path / directory, split="train")


def test_table_gives_dates_and_groups_of_listed_splits(tmp_path):
    write_scene(tmp_path / "a.tif", 0)
    write_scene(tmp_path / "b.tif", 0, offset=1)
    path = write_layers_config(tmp_path, image={"files": "{scene}.tif"}, scenes="scenes.csv")
    (tmp_path / "scenes.csv").write_text("scene,split,date\na,train,2020-01-05\nb,test,2020-01-06\n")
    assert get_split_ids(path) == {"train": {"a"}, "test": {"b"}}
    assert check_source(path).faults == []
    (tmp_path / "scenes.csv").write_text("scene,split,date,group\na,train,2020-01-05,g\nb,test,2020-01-06,g\n")
    with pytest.raises(geoload.ConfigError, match="are of one group"):
        geoload.TileDataset(path, split="test")


def test_rotated_neighbors_do_not_overlap(tmp_path):
    for index, split in enumerate(("train", "test")):
        transform = TRANSFORM @ Affine.rotation(30) @ Affine.translation(8 * index, 0)
        write_scene(tmp_path / f"{split}/a.tif", index, transform=transform)
    assert get_split_ids(tmp_path) == {"train": {"train/a"}, "test": {"test/a"}}


def test_format_1_store_with_leak_opens_and_check_reports_it(tmp_path):
    for offset, split in enumerate(("train", "test")):
        write_scene(tmp_path / f"data/{split}/a.tif", 0, offset=offset)
    store = tmp_path / "store.zarr"
    write_store(geoload.open(tmp_path / "data/{split}/{scene}.tif"), store)
    root = json.loads((store / "zarr.json").read_text())
    del root["attributes"]["geoload"]["description"]["split_details"]
    (store / "zarr.json").write_text(json.dumps(root))
    assert get_split_ids(store) == {"train": {"train/a"}, "test": {"test/a"}}
    assert "The splits leak" in check_source(store).faults[0]
