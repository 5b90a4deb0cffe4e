"""Scaling from a `scenes` table, and bands that are derived from physical values."""

import numpy as np

from tests.support.catalogs import create_row_pixels, open_layers, read_flattened_scenes, read_physical_image
from tests.support.imagery import write_layers_config, write_raster
from tests.support.samples import assert_matches_masked


def test_scale_and_nodata_are_read_from_table_columns(tmp_path, open_with_backend):
    write_raster(tmp_path / "a.tif", create_row_pixels([10, 5]))
    write_raster(tmp_path / "b.tif", create_row_pixels([10, 5]))
    (tmp_path / "t.csv").write_text("scene,gain,fill\na,2,5\nb,1e-1,none\n")
    layer = {"files": "*.tif", "scale": "{gain}", "nodata": "{Fill}"}
    tileset = open_with_backend(write_layers_config(tmp_path, image=layer, scenes="t.csv"))
    assert read_flattened_scenes(tileset) == [[20, 0], [1, 0.5]]


def test_derived_bands_use_physical_values(tmp_path, open_with_backend):
    pixels = create_row_pixels([2000, 1000, 0, 900], [4000, 1000, 5000, 1100], [1, 1, 1, 1])
    write_raster(tmp_path / "a.tif", pixels, nodata=0)
    layer = {
        "files": "a.tif",
        "bands": ["B04", "B08", "X"],
        "exclude": "X",
        "scale": 1e-4,
        "offset": -0.1,
        "derive": {"NDVI": "(B8 - b04) / (B8 + b04)", "GREEN": "clip(NDVI * 4, -1, 1)", "B08": "10 * log10(B08)"},
    }
    tileset = open_with_backend(write_layers_config(tmp_path, image=layer))
    assert tileset.layers["image"].bands == ["B04", "B08", "NDVI", "GREEN"]
    expected = [[0.1, 0, 0], [10 * np.log10(0.3), 0, 10 * np.log10(0.4)], [0.5, 0, 0], [1, 0, 0]]
    assert_matches_masked(read_physical_image(tileset)[:, 0, :3], expected, 1e-7)
    assert tileset.stats().count[:2].tolist() == [3, 3]


def test_changed_scale_invalidates_cached_derived_bands(tmp_path):
    write_raster(tmp_path / "a.tif", create_row_pixels([10]))
    for scale in (1, 2):
        tileset = open_layers(
            tmp_path, image={"files": "a.tif", "bands": "A", "scale": scale, "derive": {"B": "A * A"}}
        )
        assert read_flattened_scenes(tileset) == [[10 * scale, 100 * scale**2]]
