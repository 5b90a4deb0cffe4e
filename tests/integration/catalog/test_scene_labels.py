"""The `label` column of a `scenes` table: a class, several classes or a number."""

import numpy as np
import pytest
import torch

import geoload
from tests.support.catalogs import write_constant_rasters
from tests.support.imagery import write_layers_config
from tests.support.tables import SCENE_IDS, write_table_scenes


def write_label_table(directory, labels, delimiter=",", **keys):
    write_table_scenes(directory)
    rows = [f'{scene_id}{delimiter}"{label}"' for scene_id, label in zip(SCENE_IDS, labels, strict=True)]
    (directory / "scenes.csv").write_text("\n".join([f"scene{delimiter}label", *rows]))
    return write_layers_config(directory, image={"files": "images/{scene}.tif"}, scenes="scenes.csv", **keys)


def read_labels(directory, labels, delimiter=",", **keys):
    """Return the parsed labels of a table whose `label` column has the cells `labels`."""
    return geoload.open(write_label_table(directory, labels, delimiter, **keys)).scenes.labels


@pytest.mark.filterwarnings("ignore:These scenes have no label")
@pytest.mark.parametrize(
    ("cells", "keys", "classes", "expected"),
    [
        (("7", "2"), {}, None, torch.tensor([7, 2])),
        (("0.5", ""), {}, None, torch.tensor([0.5, torch.nan])),
        (("7", "2"), {"label_kind": "regression"}, None, torch.tensor([7.0, 2.0])),
        (("b; c", ""), {}, ["b", "c"], torch.tensor([[1.0, 1], [0, 0]])),
        (("b", "a"), {"classes": ["z", "b", "a"], "label_kind": "multi"}, ["z", "b", "a"], torch.eye(3)[1:]),
        (
            ("oak", "elm"),
            {"classes": {"grass": "low", "oak": "tree", "elm": "tree"}},
            ["low", "tree"],
            torch.tensor([1, 1]),
        ),
        (("b", ""), {}, ["b"], torch.tensor([0, -100])),
    ],
)
def test_label_kind_is_inferred_or_configured(tmp_path, open_with_backend, cells, keys, classes, expected):
    write_constant_rasters(tmp_path, {"x/a.tif": 1, "y/b.tif": 2})
    (tmp_path / "t.csv").write_text("scene,label,path\na,{},x/a.tif\nb,{},y/b.tif\n".format(*cells))
    tileset = open_with_backend(write_layers_config(tmp_path, image={"files": "{path}"}, scenes="t.csv", **keys))
    (batch,) = geoload.TileStream(geoload.TileDataset(tileset), batch_size=2)
    torch.testing.assert_close(batch["label"], expected, equal_nan=True)
    assert tileset.classes == classes


@pytest.mark.parametrize(
    ("labels", "keys", "expected"),
    [
        (["0,5", "1,234", "-2"], {}, [0.5, 1.234, -2]),
        (["1,5e-1", "0", "3"], {}, [0.15, 0, 3]),
        (["1,2", "2", "2,1"], {"label_kind": "regression"}, [1.2, 2, 2.1]),
    ],
)
def test_labels_with_decimal_commas_are_numbers(tmp_path, labels, keys, expected):
    actual = read_labels(tmp_path, labels, ";", **keys)
    assert actual.kind == "regression"
    np.testing.assert_array_equal(actual.values, np.array(expected, np.float32))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["7", "1,234", "12,500"], "line 3: label is '1,234', whose comma may separate decimals or thousands"),
        (["0,5", "1.234", "3"], "line 2: label is '0,5', and its column also has '1.234'"),
        (["1,2", "2", "2,1"], "line 2: label is '1,2', which may be a number or two classes"),
        (["[0, 1, 0]", "[1, 1, 0]", "[0, 0, 1]"], "line 2: .* look like multi-hot vectors"),
        (["[1]", "[0.5, 1.5]", "[]"], "line 3: .* not a flat list"),
        (["['a']", "['a' ... 'z']", "[]"], "line 3: .* not a flat list"),
        (["{'a': 1}", "[]", "[]"], "line 2: .* not a flat list"),
        (["wet", "NA", "dry"], "line 3: label is 'NA', which may be a class or a missing label"),
        (["wet", "Wet", "dry"], "has the classes 'Wet' and 'wet'"),
    ],
)
def test_error_for_ambiguous_labels_has_the_path_of_the_table(tmp_path, labels, message):
    with pytest.raises(geoload.ConfigError, match=message) as error_info:
        geoload.open(write_label_table(tmp_path, labels))
    assert error_info.value.path == str(tmp_path / "scenes.csv")


def test_error_for_an_unlisted_label_has_the_path_of_the_table(tmp_path):
    with pytest.raises(geoload.ConfigError, match="'snow' is not in `classes`") as error_info:
        geoload.open(write_label_table(tmp_path, ["wet", "snow", "wet"], classes=["wet"]))
    assert error_info.value.path == str(tmp_path / "scenes.csv")


@pytest.mark.parametrize(
    "labels",
    [
        ["['forest', 'water']", "['water']", "[]"],
        ["('forest', 'water')", "('water',)", "()"],
        ["{'water', 'forest'}", "{'water'}", "set()"],
        ["['forest'\n 'water']", "['water']", ""],
        ["[np.str_('forest'), np.str_('water')]", "array(['water'], dtype=object)", "[]"],
        ['[""forest"",""water""]', "water", "[]"],
        ["[forest, water]", "[water]", "[]"],
    ],
)
def test_python_collection_is_parsed_as_multiple_labels(tmp_path, labels):
    actual = read_labels(tmp_path, labels)
    assert actual.classes == ["forest", "water"]
    assert actual.values.tolist() == [[True, True], [False, True], [False, False]]


def test_lists_of_class_indices_become_multi_hot_labels(tmp_path, open_with_backend):
    tileset = open_with_backend(write_label_table(tmp_path, ["[1, 2]", "[0 2]", "[]"]))
    dataset = geoload.TileDataset(tileset, size=8, normalize="raw")
    assert [dataset[index]["label"].tolist() for index in range(3)] == [[0, 1, 1], [1, 0, 1], [0, 0, 0]]


def test_quoted_list_item_retains_its_punctuation(tmp_path):
    labels = ["""['Beaches, dunes', ""it's; wet""]""", "['Beaches, dunes']", "[]"]
    assert read_labels(tmp_path, labels).classes == ["Beaches, dunes", "it's; wet"]


@pytest.mark.parametrize("labels", [["(other)", "[unknown]", "wet"], ["(10, 20]", "(20, 30]", "[0, 10]"]])
def test_class_name_in_brackets_is_a_single_label(tmp_path, labels):
    actual = read_labels(tmp_path, labels)
    assert actual.kind == "single"
    assert actual.classes == labels
