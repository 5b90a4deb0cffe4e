"""Fractions assign scenes deterministically, and new scenes do not reshuffle them."""

import json

import pytest

import geoload
from tests.compatibility.generate import run_command
from tests.support.imagery import write_layers_config
from tests.support.split_scenes import (
    compute_default_splits,
    get_split_by_stem,
    get_split_ids,
    write_scene,
    write_scenes,
)


def test_fractions_hash_the_path_below_the_named_directory(tmp_path, open_with_backend):
    stems = [f"s{index}" for index in range(20)]
    write_scenes(tmp_path / "2023", stems)
    assert get_split_ids(open_with_backend(tmp_path / "2023")) == compute_default_splits(stems)
    expected = compute_default_splits([f"2023/{stem}" for stem in stems])
    assert get_split_ids(open_with_backend(tmp_path)) == {
        split: {key.removeprefix("2023/") for key in keys} for split, keys in expected.items()
    }


@pytest.mark.parametrize(("name", "size", "max_moved_count"), [("2024/new", 8, 2), ("2023/new", 1025, 0)])
@pytest.mark.parametrize("pattern", [None, "*", "*/*.tif"])
def test_new_scene_moves_only_units_at_a_boundary(tmp_path, name, size, max_moved_count, pattern):
    def open_source():
        return geoload.open(sorted(tmp_path.glob(pattern)) if pattern else tmp_path)

    write_scenes(tmp_path / "2023", [f"s{index}" for index in range(40)])
    before = get_split_by_stem(open_source())
    write_scene(tmp_path / f"{name}.tif", 40, size)
    after = get_split_by_stem(open_source())
    moved_stems = [stem for stem in before if before[stem] != after[stem]]
    assert len(moved_stems) <= max_moved_count


def test_splits_command_pins_the_splits_as_lists(tmp_path):
    ids = [f"{split}/{index}" for split in ("train", "test") for index in range(5)]
    write_scenes(tmp_path / "data", ids)
    lists = json.loads(run_command("splits", tmp_path / "data", "-o", tmp_path / "lists", "--format-1", "--json"))
    write_scene(tmp_path / "data/train/new.tif", 10)
    assert get_split_ids(write_layers_config(tmp_path, image={"files": "data"}, split=lists)) == compute_default_splits(
        ids
    )
