"""`geoload init` writes DECIDE as the value of each key that changes pixels or labels."""

import re

import numpy as np
import pytest

import geoload
from geoload.cli.inspection import run_init
from geoload.errors import AmbiguousSourceError
from geoload.inspection.check import check_source
from tests.support.imagery import create_noise, write_raster
from tests.support.samples import read_scene


def initialize_config(directory):
    path = directory / "config.yaml"
    run_init(str(directory / "data"), str(path), as_json=False)
    return path


def list_undecided_keys(path):
    return re.findall(r"(\w+): DECIDE", path.read_text())


def set_undecided_key(path, key, value):
    path.write_text(path.read_text().replace(f"{key}: DECIDE", f"{key}: {value}"))


def test_config_with_a_cloud_mask_is_rejected_until_quality_is_set(tmp_path):
    flags = np.zeros((1, 16, 16), "uint8")
    flags[0, :4] = 4
    flags[0, 4:6] = 127
    for band in ("B02", "B03", "B04"):
        write_raster(tmp_path / f"data/CMASK_a_{band}.tif", create_noise((1, 16, 16)))
    write_raster(tmp_path / "data/CMASK_a_CMASK.tif", flags, nodata=0)
    path = initialize_config(tmp_path)
    assert list_undecided_keys(path) == ["quality", "scale"]
    assert re.search("quality: DECIDE .* values 0, 4, 127:", path.read_text())
    (error_message,) = check_source(path).faults
    assert re.findall(r"layers\.image\.(\w+) is DECIDE", error_message) == ["quality", "scale"]
    set_undecided_key(path, "scale", 1)
    with pytest.raises(AmbiguousSourceError, match="quality"):
        geoload.open(path)
    set_undecided_key(path, "quality", "{band: CMASK, drop: [4]}")
    np.testing.assert_array_equal(read_scene(geoload.open(path))["valid"], flags[0] != 4)


def test_suggestions_that_change_no_value_are_comments(tmp_path):
    for name in ("a1", "a2"):
        write_raster(tmp_path / f"data/images/{name}.tif", create_noise((2, 16, 16), "uint8", high=200))
        write_raster(tmp_path / f"data/labels/{name}.tif", create_noise((1, 16, 16), "uint8", high=4) - 1)
    (tmp_path / "data/overview.png").touch()
    path = initialize_config(tmp_path)
    assert "DECIDE" not in path.read_text()
    assert re.findall(r"# (\w+):", path.read_text()) == ["Note", "bands", "classes"]
    assert len(geoload.open(path).scenes) == 2


def test_nonconsecutive_class_values_require_a_decision(tmp_path):
    write_raster(tmp_path / "data/images/a1.tif", create_noise((1, 16, 16)))
    write_raster(tmp_path / "data/labels/a1.tif", create_noise((1, 16, 16), "uint8", high=4) * 10)
    path = initialize_config(tmp_path)
    assert re.search("classes: DECIDE .* holds 10, 20, 30,", path.read_text())


def test_class_named_decide_requires_no_decision(tmp_path):
    for label in ("DECIDE", "forest"):
        for index in range(3):
            write_raster(tmp_path / f"data/{label}/{label}_{index}.tif", create_noise((1, 16, 16), seed=index))
    assert geoload.open(initialize_config(tmp_path)).classes == ["DECIDE", "forest"]


def test_every_ambiguity_becomes_a_key_even_if_an_earlier_error_masks_it(tmp_path):
    for band in ("B02", "B03", "B04", "B8A"):
        pixels = create_noise((1, 32, 32), "int16")
        pixels[0, :4, :4] = -9999
        write_raster(tmp_path / f"data/a_{band}.tif", pixels)
    path = initialize_config(tmp_path)
    assert list_undecided_keys(path) == ["quality", "offset", "nodata"]
    assert re.search("nodata: DECIDE .*`nodata: -9999`", path.read_text())
    for key, value in {"quality": "none", "offset": 0, "nodata": -9999}.items():
        set_undecided_key(path, key, value)
    assert geoload.open(path).stats().count.tolist() == [32 * 32 - 16] * 4


def test_overlapping_splits_become_a_nested_key(tmp_path):
    for seed, split in enumerate(("train", "test")):
        for index in range(2):
            write_raster(tmp_path / f"data/{split}/a{index}.tif", create_noise((1, 16, 16), seed=2 * seed + index))
    path = initialize_config(tmp_path)
    assert "split: {allow_overlap: DECIDE}" in path.read_text()
    set_undecided_key(path, "allow_overlap", "true")
    assert len(geoload.TileDataset(path, split="test")) == 2


def test_config_with_decide_only_in_comments_loads(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((3, 8, 8)))
    path = tmp_path / "config.yaml"
    path.write_text("# DECIDE: a problem\nlayers:\n  image:\n    files: a.tif\n    # scale: 0.0001  # DECIDE: if so\n")
    assert len(geoload.open(path).scenes) == 1
