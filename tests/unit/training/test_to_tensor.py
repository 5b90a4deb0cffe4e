"""`to_tensor`, which converts users' arrays."""

import numpy as np
import pytest
import torch
import xarray

import geoload
from tests.support.imagery import create_coordinate_pixels


@pytest.mark.parametrize("shape", [(5, 600, 600), (4, 4, 4)])
@pytest.mark.parametrize("layout", ["CHW", "HWC", "CWH", "whc"])
@pytest.mark.parametrize("convert_array", [np.asarray, torch.from_numpy])
def test_axes_follow_layout(shape, layout, convert_array):
    expected = create_coordinate_pixels(*shape)
    array = convert_array(expected.transpose(["CHW".index(axis) for axis in layout.upper()]))
    actual = geoload.to_tensor(array, layout=layout)
    assert actual.dtype == torch.float32
    assert actual.is_contiguous()
    np.testing.assert_array_equal(actual, expected)


def test_big_endian_reversed_array_keeps_its_values():
    array = np.array([[65535, 32768]], ">u2")[:, ::-1]
    assert geoload.to_tensor(array, layout="HW").tolist() == [[[32768, 65535]]]


def test_time_axis_precedes_channel_axis():
    assert geoload.to_tensor(np.zeros((3, 2, 4, 5)), layout="CTHW").shape == (2, 3, 4, 5)


@pytest.mark.parametrize(
    ("array", "layout", "message"),
    [
        (np.zeros((2, 2)), "CHW", "names 3 axes"),
        (np.zeros((2, 2, 2)), "HHW", "each axis once"),
        (np.zeros((2, 2), complex), "HW", "real numbers"),
        (np.ma.masked_equal([[0, 1]], 0), "HW", "masked values"),
        (xarray.DataArray(np.zeros((2, 2, 2)), dims=("band", "y", "x")), "HWC", "axes are named"),
    ],
)
def test_ambiguous_input_raises_layout_error(array, layout, message):
    with pytest.raises(geoload.LayoutError, match=message):
        geoload.to_tensor(array, layout=layout)
