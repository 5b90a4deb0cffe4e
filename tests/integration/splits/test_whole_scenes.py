"""Chips are assigned whole, by fractions, lists, groups and areas."""

import numpy as np
import pytest
import shapely

import geoload
from geoload.inspection.check import check_source
from tests.support.coordinate_scenes import FRACTIONS, assert_nonempty_and_disjoint, count_locations, get_scene_ids
from tests.support.imagery import write_layers_config
from tests.support.sample_data import get_sample_path
from tests.support.split_scenes import SPLITS
from tests.support.vector_files import write_features

pytestmark = pytest.mark.filterwarnings("ignore:size is .* has blocks of at most")


def write_chips_config(directory, **settings):
    return write_layers_config(directory, image={"files": "chips"}, **settings)


def format_chip_ids(indices):
    return {f"c{index}" for index in indices}


def write_scene_table(directory, test_index, group_by_id):
    """Write a `scenes` table of all chips, which lists one chip in the test split unless `test_index` is None."""
    lines = ["scene,group,split"]
    for scene_id in [*(f"c{index}" for index in range(41)), "zone"]:
        split = "test" if scene_id == f"c{test_index}" else ""
        lines.append(f"{scene_id},{group_by_id.get(scene_id, '')},{split}")
    (directory / "scenes.csv").write_text("\n".join(lines))


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_chips_share_a_split(chips, seed):
    config = write_chips_config(chips, split=FRACTIONS | {"seed": seed})
    assert_nonempty_and_disjoint([count_locations(config, split) for split in SPLITS])
    scene_counts = [len(get_scene_ids(config, split)) for split in SPLITS]
    assert sum(scene_counts) == 42
    assert np.abs(np.subtract(scene_counts, [21, 10.5, 10.5])).max() <= 1.5


def test_default_split_is_stratified_by_label(open_with_backend):
    tileset = open_with_backend(get_sample_path("real/eurosat_ms/{label}/{scene}.tif"))
    train_labels, val_labels, test_labels = (
        geoload.TileDataset(tileset, split=split).to_tensor_dataset("label").tensors[0] for split in SPLITS
    )
    assert train_labels.bincount().tolist() == [12] * 10
    assert set(val_labels.bincount().tolist()) == {1, 2}
    assert abs(len(val_labels) - 15) <= 1
    assert len(val_labels) + len(test_labels) == 30


def test_published_lists_define_splits_and_are_validated(chips, open_with_backend):
    (chips / "test.csv").write_bytes("\ufeffScene,Label\r\nS1/c0.jpg,x\r\n\r\nc5,y\r\n".encode())
    (chips / "val.txt").write_text("c6.tif\nc40")
    lists = {"train": 1, "val": "val.txt", "test": "test.csv"}
    config = write_chips_config(chips, split=lists | {"allow_overlap": True})
    train_ids, val_ids, test_ids = (get_scene_ids(open_with_backend(config), split) for split in SPLITS)
    assert len(train_ids) == 38
    assert val_ids == {"c6", "c40"}
    assert test_ids == {"c0", "c5"}
    config = write_chips_config(chips, split=lists)
    assert "overlap, on the same or an unknown date: 'c0' (test) and 'c40' (val)." in check_source(config).faults[0]
    (chips / "val.txt").write_text("c1")
    assert not get_scene_ids(config, "train") & {"c40", "zone"}  # They overlap listed scenes.
    for content, message in (("c6\nc66", "val.txt, line 2: 'c66' is no scene"), ("c5", "also in the split 'val'")):
        (chips / "val.txt").write_text(content)
        with pytest.raises(geoload.GeoloadError, match=message):
            geoload.open(config)


def test_groups_are_not_divided_and_split_column_is_applied(chips):
    group_by_id = {f"c{index}": f"event{index // 5}" for index in range(40)} | {"c40": "event0", "zone": "event0"}
    write_scene_table(chips, 2, group_by_id)
    config = write_chips_config(chips, scenes="scenes.csv", split={"train": 0.7, "val": 0.3})
    groups_by_split = [{group_by_id[scene_id] for scene_id in get_scene_ids(config, split)} for split in SPLITS]
    assert_nonempty_and_disjoint(groups_by_split)
    assert [len(groups) for groups in groups_by_split] == [5, 2, 1]
    assert get_scene_ids(config, "test") == {"c2"}


def test_group_is_not_divided_when_its_first_scene_is_excluded(chips):
    group_by_id = {f"c{index}": f"g{index // 20}" for index in range(41)} | {"zone": "g0"}
    write_scene_table(chips, 40, group_by_id)  # c40 overlaps c0.
    config = write_chips_config(chips, scenes="scenes.csv", split={"train": 0.5, "val": 0.5})
    expected_groups = [format_chip_ids(range(1, 20)), format_chip_ids(range(20, 40))]
    for split in ("train", "val"):
        assert get_scene_ids(config, split) - {"zone"} in expected_groups


def test_chips_on_an_area_boundary_are_in_no_split(chips):
    write_features(chips / "area.gpkg", [shapely.box(301_000, 4_999_000, 302_000, 5_001_000)])
    config = write_chips_config(chips, split={"train": 1, "test": {"area": "area.gpkg"}})
    assert get_scene_ids(config, "test") == format_chip_ids(range(7, 12))
    assert len(get_scene_ids(config, "train")) == 35
    assert "These scenes are in no split: c6, c12." in check_source(config).notes


def test_lists_and_groups_take_precedence_over_an_area(chips):
    write_features(chips / "area.gpkg", [shapely.box(299_000, 4_999_000, 300_640, 5_001_000)])  # c40 and c0 to c3
    (chips / "train.txt").write_text("c40\nc9")
    write_scene_table(chips, None, {"c3": "g", "c9": "g"})
    config = write_chips_config(chips, scenes="scenes.csv", split={"train": "train.txt", "test": {"area": "area.gpkg"}})
    assert get_scene_ids(config, "test") == {"c1", "c2", "zone"}
