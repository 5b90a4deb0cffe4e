"""The selection of the bands that are displayed as red, green and blue."""

import pytest

import geoload
from geoload.rendering.display_bands import select_color_bands
from tests.support.imagery import create_noise, write_raster


@pytest.mark.parametrize(
    ("band_count", "expected"),
    [(2, ["1"]), (4, ["1", "2", "3"]), (6, ["3", "2", "1"]), (13, ["4", "3", "2"]), (224, ["49", "33", "17"])],
)
def test_unnamed_bands_are_selected_by_band_count(tmp_path, band_count, expected):
    layer = geoload.open(write_raster(tmp_path / "a.tif", create_noise((band_count, 4, 4)))).layers["image"]
    assert select_color_bands(layer) == expected
