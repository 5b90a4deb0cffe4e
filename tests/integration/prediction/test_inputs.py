"""`predict` reads new scenes as the training run read its scenes."""

import numpy as np
import pytest
import rasterio
import torch
from affine import Affine

import geoload
from tests.support.imagery import MARKUP_SCENE_IDS, create_noise, write_layers_config, write_raster
from tests.support.prediction_models import predict_values, return_input
from tests.support.reference import read_masked, run_gdal


def test_normalization_selects_bands_by_name_and_labels_are_not_opened(imagery_directory, tmp_path):
    normalization = geoload.TileDataset(imagery_directory, bands=["B8A", "B02"]).normalization
    pixels = create_noise((3, 40, 40), high=99)
    write_raster(tmp_path / "new" / "x.tif", pixels, descriptions=["B2", "B11", "b8a"])
    (tmp_path / "new" / "x_mask.tif").write_text("not a raster")
    source = write_layers_config(
        tmp_path,
        image={"files": "new/{scene}.tif"},
        mask={"files": "new/{scene}_mask.tif"},
        dem={"files": "absent.tif"},
        split={"train": "absent.txt"},
    )
    (path,) = predict_values(return_input, source, tmp_path / "out", normalization)
    expected = (pixels[2] - normalization["mean"]["B8A"]) / normalization["std"]["B8A"]
    np.testing.assert_allclose(read_masked(path)[0], expected, rtol=1e-5)

    write_raster(tmp_path / "new" / "x.tif", pixels, descriptions=["B2", "B11", "B12"])
    with pytest.raises(geoload.GeoloadError, match="lacks B8A of the bands that the model was trained on"):
        predict_values(return_input, source, tmp_path / "out", normalization)


def test_layer_that_had_a_separate_key_in_training_can_be_stacked(tmp_path):
    write_raster(tmp_path / "in" / "a.tif", create_noise((1, 9, 9)))
    write_raster(tmp_path / "in" / "radar.tif", create_noise((2, 9, 9), seed=1))
    source = write_layers_config(tmp_path, image={"files": "in/a.tif"}, radar={"files": "in/radar.tif"})
    dataset = geoload.TileDataset(source)
    bands = ["1", "radar.1", "radar.2"]
    (path,) = predict_values(return_input, source, tmp_path / "out", dataset.normalization, bands=bands)
    np.testing.assert_array_equal(read_masked(path), torch.cat([dataset[0]["image"], dataset[0]["radar"]]))


def test_model_receives_a_series_with_its_time_axis(labeled_series_config, tmp_path):
    paths = predict_values(lambda image: image[:, 1] - image[:, 0], labeled_series_config, tmp_path / "out")
    scene_id = MARKUP_SCENE_IDS[1]
    date_paths = sorted((tmp_path / "images" / scene_id).iterdir())
    first_image, second_image = (read_masked(path).astype("float32") for path in date_paths)
    assert paths[1].name == f"{scene_id}.tif"
    assert np.array_equal(read_masked(paths[1]).filled(0), (second_image - first_image).filled(0))


def test_saved_normalization_gives_the_steps_of_a_series(tmp_path):
    pixels = create_noise((2, 16, 16))
    for day in range(1, 6):
        write_raster(tmp_path / "source" / f"a_2020-01-0{day}.tif", pixels + day)
    template = tmp_path / "source" / "{scene}_{time}.tif"
    normalization = geoload.TileDataset(template, steps=2, normalize="raw").normalization
    for steps, expected in ((None, 2 * pixels + 6), (3, 3 * pixels + 9)):
        options = {"steps": steps, "size": 16, "overwrite": True}
        (path,) = predict_values(lambda image: image.sum(1), template, tmp_path / "maps", normalization, **options)
        np.testing.assert_array_equal(read_masked(path), expected)


def test_different_pixel_size_is_rejected_unless_resampled(imagery_directory, tmp_path):
    normalization = geoload.TileDataset(imagery_directory).normalization
    bands = normalization["bands"]
    normalization = normalization | {"mean": dict.fromkeys(bands, 0), "std": dict.fromkeys(bands, 1)}
    pixels = create_noise((3, 40, 50), "float32")
    transform = Affine(20, 0, 100, 0, -20, 900)
    source = write_raster(tmp_path / "new" / "x.tif", pixels, descriptions=bands, transform=transform)
    with pytest.raises(geoload.GeoloadError, match=r"'x': has pixels of 20 x 20.*trained on 10 x 10.*resample"):
        predict_values(return_input, source, tmp_path / "out", normalization)

    (path,) = predict_values(return_input, source, tmp_path / "out", normalization, resample=True)
    run_gdal("gdalwarp", "-tr", 10, 10, "-r", "bilinear", source, tmp_path / "expected.tif")
    with rasterio.open(path) as actual, rasterio.open(tmp_path / "expected.tif") as expected:
        assert actual.transform == expected.transform
        assert np.allclose(actual.read(), expected.read(), atol=0.01)
