"""The work of computing splits is bounded, and is not quadratic in the number of overlapping scenes."""

from unittest.mock import Mock

import pytest
import rasterio
from affine import Affine

import geoload
from geoload.splits import blocks, overlaps
from tests.support.imagery import TRANSFORM, write_layers_config
from tests.support.split_scenes import get_split_by_stem, write_scene


def test_overlapping_rotated_scenes_are_not_projected_pairwise(tmp_path, monkeypatch):
    for index in range(12):
        write_scene(tmp_path / f"{index}.tif", 0, transform=TRANSFORM @ Affine.rotation(1 + index))
    find_covered_box = Mock(wraps=overlaps.find_covered_box)
    monkeypatch.setattr(overlaps, "find_covered_box", find_covered_box)
    assert len(set(get_split_by_stem(geoload.open(tmp_path)).values())) == 1
    assert find_covered_box.call_count < 4 * 12


def test_scenes_with_one_grid_are_compared_with_only_the_first(tmp_path, monkeypatch):
    for index in range(30):
        write_scene(tmp_path / f"s{index}.tif", 0, size=32)
    find_covered_box = Mock(wraps=blocks.find_covered_box)
    monkeypatch.setattr(blocks, "find_covered_box", find_covered_box)
    config = write_layers_config(tmp_path, image={"files": "*.tif"}, split={"block": 16})
    split_indices = geoload.open(config).splits.split_indices.tolist()
    assert find_covered_box.call_count < 30
    assert split_indices == split_indices[:4] * 30


def test_too_many_blocks_are_rejected(tmp_path):
    profile = {"crs": "EPSG:32633", "transform": TRANSFORM, "dtype": "uint8", "sparse_ok": True, "tiled": True}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 16_016, 16_016, 1, **profile).close()
    with pytest.raises(geoload.ConfigError, match=r"1,002,001 blocks.*limit.*1,000,000"):
        geoload.TileDataset(write_layers_config(tmp_path, image={"files": "a.tif"}, split={"block": 16}), split="train")
