"""Writing the scenes that a `scenes` table or a split list refers to."""

import numpy as np
from affine import Affine

from tests.support.imagery import write_raster

SCENE_IDS = ("tile_a", "tile_b", "tile_c")


def write_table_scenes(directory, scene_ids=SCENE_IDS):
    """Write `images/SCENE_ID.tif` for each scene. The scenes do not overlap, and all their pixels are 4."""
    pixels = np.full((1, 8, 8), 4, "uint8")
    for index, scene_id in enumerate(scene_ids):
        transform = Affine(0.01, 0, 10 + index, 0, -0.01, 50)
        write_raster(directory / "images" / f"{scene_id}.tif", pixels, crs=4326, transform=transform)
