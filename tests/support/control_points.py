"""Rasterio profiles of 40 x 40 px scenes that have ground control points (GCPs) or RPCs, and no geotransform."""

import numpy as np
import pytest
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

NO_GEOREFERENCING = {"crs": None, "transform": None}
GEOTRANSFORM = Affine(0.001, 0.0002, 10, 0.0002, -0.001, 50)


def create_gcps(column_offset=0):
    corners = [(row, column) for row in (0, 20, 40) for column in (0, 40)]
    gcps = [GroundControlPoint(row, col, *(GEOTRANSFORM @ (col + column_offset, row)), 7) for row, col in corners]
    return {"gcps": gcps, "crs": "EPSG:4326", "transform": None}


def create_rpcs(column_offset=0):
    constant, by_longitude, by_latitude = np.eye(20)[:3]
    rpcs = RPC(
        height_off=0,
        height_scale=100,
        lat_off=50,
        lat_scale=0.02,
        long_off=10 + column_offset * 0.001,
        long_scale=0.02,
        line_off=20,
        line_scale=20,
        samp_off=20,
        samp_scale=20,
        line_num_coeff=(-by_latitude).tolist(),
        line_den_coeff=constant.tolist(),
        samp_num_coeff=by_longitude.tolist(),
        samp_den_coeff=constant.tolist(),
    )
    return {"rpcs": rpcs, **NO_GEOREFERENCING}


parametrize_control_point_models = pytest.mark.parametrize("create_profile", [create_gcps, create_rpcs])
