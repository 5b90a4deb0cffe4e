"""Layers without `{scene}` whose join by footprint is ambiguous."""

import json

import numpy as np
import pytest
from affine import Affine

import geoload
from tests.support.catalogs import open_layers
from tests.support.imagery import TRANSFORM, create_noise, write_raster
from tests.support.samples import read_scene


def test_scene_outside_vector_labels_is_rejected_until_the_background_is_set(tmp_path):
    pixels = create_noise((1, 8, 8))
    write_raster(tmp_path / "a.tif", pixels)
    write_raster(tmp_path / "b.tif", pixels, transform=TRANSFORM @ Affine.translation(100, 0))
    point = {"type": "Point", "coordinates": TRANSFORM @ (2.5, 2.5)}
    feature = {"type": "Feature", "properties": {}, "geometry": point}
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    (tmp_path / "v.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": [feature]}))
    mask = {"files": "v.geojson", "burn": 1}
    with pytest.raises(geoload.ConfigError, match=r"outside the bounds of all its features: b\..*`background: 0`"):
        open_layers(tmp_path, image={"files": "*.tif"}, mask=mask)
    for background, expected in (("0", 0), ("ignore", -100)):
        with pytest.warns(geoload.GeoloadWarning, match="does not overlap these scenes"):
            tileset = open_layers(tmp_path, image={"files": "*.tif"}, mask=mask | {"background": background})
        assert (read_scene(tileset, scene=1)["mask"] == expected).all()


def test_image_files_with_the_same_footprint_are_rejected_unless_listed(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 8, 8)))
    write_raster(tmp_path / "dem/1.tif", np.tri(10, dtype="uint8")[None], nodata=0)
    write_raster(tmp_path / "dem/2.tif", np.full((1, 10, 10), 2, "uint8"), nodata=0)
    with pytest.raises(geoload.SourceError, match=r"2\.tif: has the same footprint.*its own item in the list `files`"):
        open_layers(tmp_path, image={"files": "a.tif"}, dem={"files": "dem"})
    tileset = open_layers(tmp_path, image={"files": "a.tif"}, dem={"files": ["dem/1.tif", "dem/2.tif"]})
    np.testing.assert_array_equal(read_scene(tileset)["dem"][0], 2 - np.tri(8))


def test_file_on_the_grid_of_the_scene_is_selected_among_overlapping_files(tmp_path):
    write_raster(tmp_path / "a.tif", create_noise((1, 64, 64)))
    shifted_transform = TRANSFORM @ Affine.translation(0.1, 0)
    write_raster(tmp_path / "radar/1.tif", create_noise((1, 64, 64), seed=1), transform=shifted_transform)
    expected = create_noise((1, 64, 64), seed=2)
    write_raster(tmp_path / "radar/2.tif", expected)
    tileset = open_layers(tmp_path, image={"files": "a.tif"}, radar={"files": "radar"})
    np.testing.assert_array_equal(read_scene(tileset)["radar"], expected)
