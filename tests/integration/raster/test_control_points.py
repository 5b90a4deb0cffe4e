"""Scenes that have ground control points (GCPs) or RPCs, and no geotransform."""

import numpy as np
import pytest
import rasterio
import torch
from affine import Affine

import geoload
from geoload.tileset.export.store_writer import write_store
from tests.support.control_points import (
    GEOTRANSFORM,
    NO_GEOREFERENCING,
    create_gcps,
    create_rpcs,
    parametrize_control_point_models,
)
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.samples import read_scene

PIXELS = create_noise((1, 40, 40))


@parametrize_control_point_models
def test_dates_with_different_control_points_are_rejected(tmp_path, create_profile):
    write_raster(tmp_path / "2020-01-01.tif", PIXELS, **create_profile())
    write_raster(tmp_path / "2020-01-13.tif", PIXELS, **create_profile(20))
    with pytest.raises(geoload.SourceError, match=r"01-13\.tif: is georeferenced differently.*gdalwarp"):
        geoload.open(write_layers_config(tmp_path, image={"files": "{time}.tif"}))


@parametrize_control_point_models
@pytest.mark.parametrize("directories", [("radar", "optical"), ("optical", "radar")])
def test_layer_from_another_continent_is_rejected(tmp_path, create_profile, directories):
    write_raster(tmp_path / "radar/a.tif", PIXELS, **create_profile())
    write_raster(tmp_path / "optical/a.tif", PIXELS, crs="EPSG:32720")
    image, extra = ({"files": f"{directory}/{{scene}}.tif"} for directory in directories)
    with pytest.raises(geoload.SourceError, match=rf"{directories[1]}/a\.tif: is georeferenced differently"):
        geoload.open(write_layers_config(tmp_path, image=image, extra=extra))


@pytest.mark.parametrize(
    "mask_profile", [create_gcps(), NO_GEOREFERENCING, {"crs": "EPSG:4326", "transform": GEOTRANSFORM}]
)
def test_files_that_agree_with_the_control_points_are_not_resampled(tmp_path, mask_profile):
    write_raster(tmp_path / "a/VH.tif", PIXELS, **create_gcps())
    write_raster(tmp_path / "a/VV.tif", PIXELS + 1, **create_gcps())
    write_raster(tmp_path / "a.tif", PIXELS % 2, **mask_profile)
    config_path = write_layers_config(tmp_path, image={"files": "{scene}/{band}.tif"}, mask={"files": "{scene}.tif"})
    sample = read_scene(geoload.open(config_path))
    np.testing.assert_array_equal(sample["image"], np.concatenate([PIXELS, PIXELS + 1]))
    np.testing.assert_array_equal(sample["mask"], PIXELS[0] % 2)


@pytest.mark.parametrize("keys", [{"crs": "EPSG:4326"}, {"mosaic": True}, {"dem": {"files": "dem.tif"}}])
def test_settings_that_need_a_geotransform_name_the_cause(tmp_path, keys):
    write_raster(tmp_path / "a.tif", PIXELS, **(create_rpcs() | {"crs": "EPSG:4326"}))
    write_raster(tmp_path / "dem.tif", PIXELS, crs="EPSG:4326", transform=Affine(1, 0, 0, 0, -1, 60))
    with pytest.raises(geoload.GeoloadError, match=r"has only RPCs.*gdalwarp -rpc"):
        geoload.open(write_layers_config(tmp_path, image={"files": "a.tif"}, **keys))


def test_edited_rpc_sidecar_is_detected(tmp_path):
    for name, column_offset in (("2020-01-01", 0), ("2020-01-13", 0), ("moved", 20)):
        write_raster(tmp_path / f"{name}.tif", PIXELS, profile="baseline", **create_rpcs(column_offset))
    path = write_layers_config(tmp_path, image={"files": "{time}.tif"})
    (tmp_path / "moved.tif").unlink()
    geoload.open(path)
    (tmp_path / "moved.RPB").replace(tmp_path / "2020-01-13.RPB")
    with pytest.raises(geoload.SourceError, match="is georeferenced differently"):
        geoload.open(path)


@parametrize_control_point_models
@pytest.mark.parametrize("from_store", [False, True])
def test_map_keeps_the_control_points(tmp_path, create_profile, from_store):
    path = write_raster(tmp_path / "in/a.tif", PIXELS, **create_profile())
    source = tmp_path / "store" if from_store else path
    if from_store:
        write_store(geoload.open(path), source)
    (map_path,) = geoload.predict(torch.nn.Conv2d(1, 2, 1), source, tmp_path / "maps", normalize="raw", size=32)
    with rasterio.open(path) as expected, rasterio.open(map_path) as actual:
        actual_gcps, actual_crs = actual.gcps
        expected_gcps, expected_crs = expected.gcps
        assert [gcp.asdict() for gcp in actual_gcps] == [gcp.asdict() for gcp in expected_gcps]
        assert actual_crs == expected_crs
        assert actual.rpcs == expected.rpcs


def test_control_points_are_the_same_from_every_backend(tmp_path, open_with_backend):
    grid = open_with_backend(write_raster(tmp_path / "a.tif", PIXELS, **create_gcps())).scenes[0].grid
    expected = [[gcp.col, gcp.row, gcp.x, gcp.y, gcp.z] for gcp in create_gcps()["gcps"]]
    assert grid.control_points.decode_points().tolist() == expected
