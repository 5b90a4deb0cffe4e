"""The scene, band and time that a path template extracts from a file's path."""

from datetime import UTC, datetime

import numpy as np
import pytest

import geoload
from tests.support.catalogs import get_first_pixel, get_scene_ids, open_layers, write_constant_rasters
from tests.support.imagery import write_raster
from tests.support.samples import read_scene


def test_bands_are_in_natural_order_unless_the_config_lists_them(tmp_path):
    write_constant_rasters(tmp_path, {"x/B10.tif": 10, "x/B8A.TIF": 80, "x/B9.tif": 9, "x/B08.tif": 8})
    for ignored_name in ("._B9.tif", "B9.tif.aux.xml", ".DS_Store"):
        (tmp_path / "x" / ignored_name).write_text("<PAMDataset/>")
    write_raster(tmp_path / "x" / "B9.tif.ovr", np.ones((1, 1, 1), "uint8"))
    for template in ("{scene}/{band}.tif", "{scene}/{band}.*", "**/{band}.tif"):
        tileset = geoload.open(tmp_path / template)
        assert tileset.layers["image"].bands == ["B08", "B8A", "B9", "B10"]
        assert get_first_pixel(read_scene(tileset)) == [8, 80, 9, 10]
    tileset = open_layers(tmp_path, image={"files": "{scene}/{band}.tif", "bands": ["b09", "B8"]})
    assert get_scene_ids(tileset) == ["x"]
    assert get_first_pixel(read_scene(tileset)) == [9, 8]


@pytest.mark.parametrize(
    ("names", "template", "message"),
    [
        (["a/B1.tif", "a/B2.tif", "b/B1.tif"], "{scene}/{band}.tif", r"b/B2\.tif: scene 'b' has no file for band B2"),
        (["B1_20200101.tif", "B2_20200101.tif", "B1_20200202.tif"], "{band}_{time}.tif", "band B2 on 2020-02-02"),
        (["a_b_c.tif"], "{scene}_{band}.tif", "in two ways: as scene='a', band='b_c' and as scene='a_b', band='c'"),
        (["a/b_B1.tif"], "{scene}/{scene}_{band}.tif", "no file in .* matches"),
        (["a/B1.tif", "b/B1.tif"], "*/{band}.tif", r"conflicts with .* \(band B1\)"),
        (["x/a.tif", "y/a.tif"], "{label}/{scene}.tif", "conflicts with .* in scene 'a'"),
        (["a_2002106.tif"], "{scene}_{time}.tif", "need a format"),
        (["a_20021306.tif"], "{scene}_{time}.tif", "'20021306' is not a date"),
        (["a_2001366.tif"], "{scene}_{time:%Y%j}.tif", "no such day"),
        (["a_1.tif"], "{scene}_{time:%Q}.tif", "a time format takes"),
    ],
)
def test_missing_ambiguous_or_invalid_match_is_rejected(tmp_path, names, template, message):
    write_constant_rasters(tmp_path, dict.fromkeys(names, 1))
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.open(tmp_path / template)


@pytest.mark.parametrize(
    ("name", "template", "datetime_fields"),
    [
        ("LE70220492002106EDC00", "{scene}{time:%Y%j}EDC*", (2002, 4, 16)),
        ("a_20200223T032739_x", "{scene}_{time}_x", (2020, 2, 23, 3, 27, 39)),
        ("a-2020-02-23T03-27-39Z", "{scene}-{time}", (2020, 2, 23, 3, 27, 39)),
        ("2020/02/a", "{time:%Y/%m}/{scene}", (2020, 2, 1)),
    ],
)
def test_time_is_parsed_from_the_path(tmp_path, name, template, datetime_fields):
    write_constant_rasters(tmp_path, {f"{name}.tif": 1})
    sample = read_scene(geoload.open(tmp_path / f"{template}.tif"))
    expected = datetime(*datetime_fields, tzinfo=UTC).timestamp()
    assert sample["time"].tolist() == [expected]
