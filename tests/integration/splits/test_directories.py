"""Directories such as `train/` and `val/` declare splits."""

import pytest

import geoload
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.split_scenes import SPLITS, compute_default_splits, get_split_by_stem, get_split_ids, write_scenes

FRACTIONS = {"train": 0.8, "val": 0.1, "test": 0.1}


def test_directory_names_define_splits(tmp_path, open_with_backend):
    expected = {split: {f"{split}/{index}" for index in range(3)} for split in SPLITS}
    write_scenes(tmp_path, sorted(set().union(*expected.values())))
    assert get_split_ids(open_with_backend(tmp_path)) == expected


@pytest.mark.parametrize(
    ("directories", "pattern"),
    [
        (["Training", "VALIDATION", "testing"], ""),
        (["images/train", "images/valid", "images/test"], "**/*.tif"),
        (["train/2020", "val/train", "test/2021"], ""),
        (["train_images", "val_images", "test_images"], "*/*.tif"),
        (["TrainingSet", "ValidationSet", "TestSet"], ""),
        (["train2017", "val2017", "test2017"], "*/{scene}.tif"),
    ],
)
def test_split_directory_spellings_are_recognized(tmp_path, directories, pattern):
    write_scenes(tmp_path, [f"{directory}/{split}_scene" for directory, split in zip(directories, SPLITS, strict=True)])
    assert get_split_by_stem(geoload.open(tmp_path / pattern)) == {f"{split}_scene": split for split in SPLITS}


@pytest.mark.parametrize("directories", [("train", "car"), ("valid", "cloudy"), ("test_site", "val_di_sole")])
def test_other_directory_names_declare_no_splits(tmp_path, directories):
    ids = [f"{directory}/{index}" for directory in directories for index in range(5)]
    assert get_split_ids(write_scenes(tmp_path, ids)) == compute_default_splits(ids)


@pytest.mark.parametrize(
    ("training", "held_out", "split"), [("AOI_2_Train", "AOI_2_Test_public", "test"), ("train", "eval", "val")]
)
def test_ambiguous_split_directories_are_rejected_until_configured(tmp_path, training, held_out, split):
    write_scenes(tmp_path / "data", [f"{training}/a", f"{held_out}/b"])
    with pytest.raises(geoload.ConfigError, match=rf"look like splits.*{held_out}.*directories: true"):
        geoload.TileDataset(tmp_path / "data", split="train")
    path = write_layers_config(tmp_path, image={"files": "data"}, split={"directories": True})
    assert get_split_by_stem(geoload.open(path)) == {"a": "train", "b": split}


def test_scenes_outside_split_directories_are_rejected_until_configured(tmp_path, open_with_backend):
    write_scenes(tmp_path / "data", ["train/a", "test/b", "extra/c"])
    tileset = open_with_backend(tmp_path / "data")
    assert len(geoload.TileDataset(tileset)) == 3
    with pytest.raises(geoload.ConfigError, match=r"none holds 1 scene: extra/c.*directories: true"):
        geoload.TileDataset(tileset, split="train")
    for split, train_ids in (({"directories": True}, {"train/a"}), ({"train": 1}, {"train/a", "extra/c"})):
        path = write_layers_config(tmp_path, image={"files": "data"}, split=split)
        assert get_split_ids(open_with_backend(path)) == {"train": train_ids, "test": {"test/b"}}


def test_fractions_divide_only_scenes_outside_held_out_directories(tmp_path):
    ids = [f"train/{index}" for index in range(8)] + ["test/0", "test/1"]
    write_scenes(tmp_path / "data", ids)
    actual = get_split_ids(write_layers_config(tmp_path, image={"files": "data"}, split={"train": 0.75, "val": 0.25}))
    assert (len(actual["train"]), len(actual["val"])) == (6, 2)
    assert actual["test"] == {"test/0", "test/1"}
    with pytest.raises(geoload.ConfigError, match=r"would divide 2 scenes.*directories: false"):
        geoload.TileDataset(write_layers_config(tmp_path, image={"files": "data"}, split=FRACTIONS), split="train")
    path = write_layers_config(tmp_path, image={"files": "data"}, split=FRACTIONS | {"directories": False})
    assert get_split_ids(path) == compute_default_splits(ids)


def test_mosaic_of_split_directories_is_rejected(tmp_path):
    write_scenes(tmp_path / "data", ["train/a", "test/b"])
    with pytest.raises(geoload.ConfigError, match="has files in the directories of different splits"):
        geoload.TileDataset(write_layers_config(tmp_path, image={"files": "data"}, mosaic=True), split="train")


def test_split_placeholder_defines_splits(tmp_path):
    for name in ("train/0", "train/1", "valid/0"):
        write_raster(tmp_path / f"{name}.tif", create_noise((1, 4, 4), seed=len(name)), crs=None, transform=None)
    template = tmp_path / "{split}/{scene}.tif"
    dataset = geoload.TileDataset(template, split="valid")
    assert {dataset.tileset.scenes[sample["scene"]].id for sample in dataset} == {"valid/0"}
    with pytest.raises(geoload.GeoloadError, match=r"no split 'val'\. Did you mean 'valid'"):
        geoload.TileDataset(template, split="val")
