"""A split list gives the same scenes in every CSV dialect, and an ambiguous list is rejected."""

import pytest

import geoload
from tests.support.imagery import write_layers_config
from tests.support.tables import SCENE_IDS, write_table_scenes


def read_test_split(directory, content, scene_ids=SCENE_IDS):
    """Return the sorted scene ids of the split `test`, whose list has the text `content`."""
    write_table_scenes(directory, scene_ids)
    (directory / "test.csv").write_text(content)
    path = write_layers_config(directory, image={"files": "images"}, split={"train": 1, "test": "test.csv"})
    dataset = geoload.TileDataset(path, split="test", size=8, normalize="raw")
    return sorted(scene_ids[int(dataset[index]["scene"])] for index in range(len(dataset)))


@pytest.mark.parametrize("misspelling", ["train.", "\N{FULLWIDTH LATIN SMALL LETTER T}rain"])
def test_misspelled_split_name_is_rejected(tmp_path, misspelling):
    write_table_scenes(tmp_path)
    (tmp_path / "scenes.csv").write_text(f"scene,split\ntile_a,train\ntile_b,{misspelling}\ntile_c,test\n")
    path = write_layers_config(tmp_path, image={"files": "images/{scene}.tif"}, scenes="scenes.csv")
    with pytest.raises(geoload.ConfigError, match="in two ways"):
        geoload.TileDataset(path, split="train", size=8)


@pytest.mark.parametrize(
    "content",
    [
        ",scene\n0,tile_a\n1,tile_c\n",
        ",0\n5,tile_a\n2,tile_c\n",
        "0\ntile_a\ntile_c\n",
        "0,tile_a\n1,tile_c\n",
        "Unnamed: 0,chip_id,cover\n0,tile_a,0.5\n1,tile_c,1\n",
        "sep=;\nscene;cover\ntile_a;0,5\n;\ntile_c;1,25\n",
        "Holdout\nExported 2024-01-05, by hand\n\nscene\ttotal\ntile_a\t1,5\ntile_c\t2\n",
        "Test scenes, spring 2024\n\ntile_a\ntile_c\n",
        ",,\n,scene,\n,tile_a,\n,tile_c,\n",
    ],
)
def test_every_dialect_gives_the_same_scenes(tmp_path, content):
    assert read_test_split(tmp_path, content) == ["tile_a", "tile_c"]


@pytest.mark.parametrize("first_row", ["tile_x", "tile a", "Tile A", "tile_a copy", "unrelated", "tile_x,dense forest"])
@pytest.mark.parametrize("title", ["", "Test scenes of 2024\n", "Test scenes of 2024\nscene\n"])
def test_mistyped_first_scene_id_is_not_skipped_as_a_title(tmp_path, title, first_row):
    line_number = title.count("\n") + 1
    first_cell, *_ = first_row.split(",")
    with pytest.raises(geoload.ConfigError, match=f"line {line_number}: '{first_cell}' is no scene"):
        read_test_split(tmp_path, f"{title}{first_row}\ntile_c\n")


@pytest.mark.parametrize("content", ["", "scene,label\n,\n"])
def test_empty_split_list_is_rejected(tmp_path, content):
    with pytest.raises(geoload.ConfigError, match=r"test\.csv: lists no scene"):
        read_test_split(tmp_path, content)


def test_row_indices_are_distinguished_from_numeric_scene_ids(tmp_path):
    scene_ids = ["0", "1", "2", "3"]
    assert read_test_split(tmp_path, ",0\n0,2\n1,3\n", scene_ids) == ["2", "3"]
    assert read_test_split(tmp_path, "id,scene\n0,2\n1,3\n", scene_ids) == ["2", "3"]
    assert read_test_split(tmp_path, "2,1\n3,1\n", scene_ids) == ["2", "3"]
    with pytest.raises(geoload.ConfigError, match="columns 1 and 2 both hold scene ids"):
        read_test_split(tmp_path, "0,2\n1,3\n", scene_ids)
    with pytest.raises(geoload.ConfigError, match="columns 1 and 2 both hold scene ids"):
        read_test_split(tmp_path, "id,image_path\n0,images/2.tif\n1,images/3.tif\n", scene_ids)
    assert read_test_split(tmp_path, "id,image_path\n2,images/2.tif\n", scene_ids) == ["2"]
