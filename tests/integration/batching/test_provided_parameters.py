"""Provided means and standard deviations are rejected on untagged fill, in other units and in another band order."""

import json
import re

import numpy as np
import pytest

import geoload
from tests.support.imagery import create_noise, write_raster, write_yaml_config
from tests.support.reference import read_masked


def create_parameters(means, stds):
    bands = [str(index + 1) for index in range(len(means))]
    return {"mean": dict(zip(bands, means, strict=True)), "std": dict(zip(bands, stds, strict=True))}


@pytest.mark.parametrize("fill_value", [0, -9999])
def test_untagged_fill_is_rejected_until_it_is_masked(tmp_path, fill_value):
    pixels = create_noise((2, 32, 32), "int16", high=1000) + 1000
    pixels[:, :, :8] = fill_value
    path = write_raster(tmp_path / "source" / "a.tif", pixels)
    parameters = create_parameters([1500, 1500], [300, 300])

    def predict_values(source):
        options = {"normalize": parameters, "size": 32, "output": "values"}
        return geoload.predict(lambda image: image, source, tmp_path / "maps", **options)

    for use_source in (predict_values, lambda source: geoload.TileDataset(source, normalize=parameters)):
        with pytest.raises(geoload.GeoloadError, match=f"nodata: {fill_value}.*geoload init"):
            use_source(path)
    geoload.TileDataset(path, normalize=geoload.TileDataset(path, normalize="raw").normalization)
    (map_path,) = predict_values(write_yaml_config(tmp_path, f"{{files: source, nodata: {fill_value}}}"))
    np.testing.assert_array_equal(np.isnan(read_masked(map_path)), pixels == fill_value)


@pytest.mark.parametrize(
    ("pixels", "mean", "expected_scale"),
    [
        (create_noise((3, 8, 8), "uint8", high=255), 0.45, 255),
        (create_noise((3, 8, 8), high=3000), 0.15, 10_000),
        (create_noise((3, 8, 8), "float32", high=3000) / 10_000, 1500, 0.0001),
    ],
)
def test_error_suggests_units_that_are_accepted(tmp_path, pixels, mean, expected_scale):
    path = write_raster(tmp_path / "a.tif", pixels)
    parameters = create_parameters([mean] * 3, [mean / 2] * 3)
    with pytest.raises(geoload.ArgumentError) as error_info:
        geoload.TileDataset(path, normalize=parameters)
    units = json.loads(re.search(r'"units": (\{.*?\})', str(error_info.value))[1])
    assert units == {"scale": expected_scale, "offset": 0}
    assert geoload.TileDataset(path, normalize=parameters | {"units": units})[0]["image"].mean().abs() < 1


def test_unnamed_bands_in_another_order_are_rejected(tmp_path):
    land_means = [1350, 1120, 1040, 950, 1200, 2000, 2370, 2300, 730, 12, 1820, 1120, 2600]
    parameters = create_parameters(land_means, [mean / 3 for mean in land_means])

    def open_scene(name, means):
        pixels = np.array(means, "uint16")[:, None, None] + create_noise((13, 8, 8), high=4)
        return geoload.TileDataset(write_raster(tmp_path / f"{name}.tif", pixels), normalize=parameters)

    open_scene("water", [1200, 900, 600, 350, 300, 250, 220, 180, 60, 8, 10, 4, 150])
    open_scene("snow", [9000, 9000, 8800, 9000, 9000, 8800, 8500, 8000, 5000, 900, 500, 450, 8000])
    open_scene("cirrus", np.add(land_means, 500))
    with pytest.raises(geoload.ArgumentError, match="another band order"):
        open_scene("reordered", [*land_means[:8], land_means[12], *land_means[8:12]])
