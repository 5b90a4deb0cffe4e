"""Fixtures for the tests of splits."""

import pytest
from affine import Affine

from tests.support.coordinate_scenes import write_coordinate_scene, write_scene_in_next_zone
from tests.support.imagery import TRANSFORM


@pytest.fixture
def chips(tmp_path):
    """Write chips to the subdirectory `chips`, and return its parent.

    c0 to c39 are adjacent in a row, c40 overlaps c0, and `zone` overlaps c1 from another UTM zone.
    """
    for index, left in enumerate([*range(0, 640, 16), -8]):
        write_coordinate_scene(tmp_path / f"chips/c{index}.tif", (16, 16), TRANSFORM @ Affine.translation(left, 0))
    write_scene_in_next_zone(tmp_path / "chips/zone.tif", (16, 16), (300_200, 4_999_960), pixel_size=4)
    return tmp_path
