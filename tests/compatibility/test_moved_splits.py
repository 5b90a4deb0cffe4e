"""A checkpoint of commit 95555f8 is refused where its split has moved, and resumes once the split is pinned."""

import json

import pytest

import geoload
from tests.compatibility.generate import run_command
from tests.compatibility.test_checkpoint_migration import (
    WRITE_CHECKPOINTS,
    released_directory,  # noqa: F401
    resume,
    run_released,
)
from tests.support.imagery import write_layers_config
from tests.support.split_scenes import write_scene, write_scenes


def test_normalization_of_a_moved_split_is_refused_until_it_is_pinned(tmp_path):
    write_scenes(tmp_path / "data", [f"{split}/s{index}" for split in ("train", "test") for index in range(10)])
    saved = geoload.TileDataset(tmp_path / "data", split="train").normalization
    numbers = {key: saved[key] for key in ("bands", "mean", "std", "units", "mode", "source_numbers", "pixel_size")}
    released = numbers | {"split": "train"}
    with pytest.raises(geoload.ArgumentError, match=r"the split 'test' has changed.*format: 1"):
        geoload.TileDataset(tmp_path / "data", split="test", normalize=released)
    for normalize in (saved, numbers):
        assert len(geoload.TileDataset(tmp_path / "data", split="test", normalize=normalize)) == 10
    pinned_config = write_layers_config(tmp_path, image={"files": "data"}, split={"format": 1})
    assert len(geoload.TileDataset(pinned_config, split="test", normalize=released)) == 2


def test_checkpoint_of_a_moved_split_resumes_only_when_pinned(released_directory, serve_source, tmp_path):  # noqa: F811
    stems = [f"s{index}" for index in range(10)]
    write_scenes(tmp_path / "directories", [f"{split}/{stem}" for split in ("train", "test") for stem in stems])
    write_scenes(tmp_path / "nested/2023", stems)
    write_scenes(tmp_path / "blocks", stems)
    write_scene(tmp_path / "blocks/large.tif", 10, size=1032)
    sources = {name: str(tmp_path / name) for name in ("directories", "nested", "blocks")}
    for name, (state, expected) in run_released(released_directory, WRITE_CHECKPOINTS, json.dumps(sources)).items():
        run_command("tile", sources[name], "-o", tmp_path / f"{name}.zarr")
        for source in (sources[name], tmp_path / f"{name}.zarr", serve_source(sources[name])):
            with pytest.raises(geoload.ArgumentError, match=r"the split 'train' has changed.*geoload splits"):
                resume(source, state)

        pinned_config = write_layers_config(tmp_path, image={"files": name}, split={"format": 1})
        run_command("tile", pinned_config, "-o", tmp_path / f"{name}.zarr")
        for source in (pinned_config, tmp_path / f"{name}.zarr"):
            assert resume(source, state) == expected

        arguments = ["splits", sources[name], "-o", tmp_path / f"{name}-lists", "--format-1", "--json"]
        if name == "blocks":
            with pytest.raises(geoload.ArgumentError, match="format: 1"):
                run_command(*arguments)
        else:
            lists = json.loads(run_command(*arguments))
            assert resume(write_layers_config(tmp_path, image={"files": name}, split=lists), state) == expected
