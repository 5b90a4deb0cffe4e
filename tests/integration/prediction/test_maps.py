"""The pixels and the metadata of the maps that `predict` writes."""

import json

import numpy as np
import pytest
import torch
from affine import Affine
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rio_cogeo import cog_validate
from torch import nn

import geoload
from tests.support.imagery import MARKUP_CLASS_NAMES, create_coordinate_pixels, create_noise, write_raster
from tests.support.prediction_models import create_network, predict_untiled, predict_values, return_input
from tests.support.reference import read_masked, run_gdal


def read_gdalinfo(path):
    return json.loads(run_gdal("gdalinfo", "-json", "--config", "GDAL_PAM_ENABLED", "YES", path))


@settings(max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_identity_model_reproduces_its_input(tmp_path_factory, data):
    directory = tmp_path_factory.mktemp("scene")
    scene_sides = st.integers(1, 60)
    pixels = create_coordinate_pixels(2, data.draw(scene_sides), data.draw(scene_sides))
    size = data.draw(st.tuples(st.integers(4, 40), st.integers(4, 40)))
    overlap = data.draw(st.integers(0, min(size) - 1))
    blend = data.draw(st.none() | st.integers(0, (min(size) - overlap) // 2))
    options = {"size": size, "overlap": overlap, "blend": blend, "flips": data.draw(st.booleans()), "batch_size": 50}
    source = write_raster(directory / "in" / "a.tif", pixels)
    (path,) = predict_values(return_input, source, directory / "out", **options)
    np.testing.assert_array_equal(read_masked(path).filled(-1), pixels)


def test_every_backend_gives_the_same_maps_with_nodata_where_the_source_has_it(
    imagery_directory, open_with_backend, tmp_path
):
    paths = predict_values(
        return_input, open_with_backend(imagery_directory), tmp_path / "out", size=100, overlap=9, bands=["b8a", "B3"]
    )
    for path in paths:
        expected = read_masked(imagery_directory / path.name)[[2, 1]]
        np.testing.assert_array_equal(read_masked(path).filled(-1), expected.astype(int).filled(-1))


@pytest.mark.parametrize(("size", "overlap"), [(16, 6), (33, 7), (64, 16)])
def test_tiled_output_equals_untiled_output_if_the_overlap_covers_the_receptive_field(tmp_path, size, overlap):
    source = write_raster(tmp_path / "in" / "a.tif", create_noise((3, 75, 131)))
    normalization = geoload.TileDataset(source).normalization
    model = create_network()
    expected = predict_untiled(model, source, normalization)
    (path,) = predict_values(model, source, tmp_path / "out", normalization, size=size, overlap=overlap)
    np.testing.assert_allclose(read_masked(path), expected, atol=1e-6)
    (path,) = predict_values(model, source, tmp_path / "out", normalization, size=size, overlap=2, overwrite=True)
    assert not np.allclose(read_masked(path), expected, atol=1e-3)


def test_windows_with_different_scores_are_blended(tmp_path):
    def repeat_corner_pixel(image):
        return image[:, :, :1, :1].expand_as(image)

    source = write_raster(tmp_path / "in" / "a.tif", create_coordinate_pixels(1, 150, 150) + 1)
    (path,) = predict_values(repeat_corner_pixel, source, tmp_path / "out", size=64, overlap=16)
    (actual,) = read_masked(path)
    # Neighboring windows are 32 px apart, and are blended over 16 px.
    assert 0 < np.diff(actual, axis=1).max() <= 32 / 16 + 0.01
    assert 0 < np.diff(actual, axis=0).max() <= 32_000 / 16 + 1


def test_default_overlap_fits_small_windows(tmp_path):
    source = write_raster(tmp_path / "in" / "a.tif", create_noise((2, 70, 70)))
    (path,) = predict_values(return_input, source, tmp_path / "out", size=32)
    assert np.array_equal(read_masked(path), read_masked(source))


def test_map_of_classes_is_a_cog_on_the_scene_grid_with_names_and_colors(tmp_path):
    pixels = create_noise((3, 700, 1100))
    pixels[:, :300, :500] = 0
    transform = Affine(0.3, 0.01, 500_000.1, 0.02, -0.3, 4_000_000.7)
    source = write_raster(tmp_path / "in" / "a.tif", pixels, nodata=0, transform=transform)
    class_names = [*MARKUP_CLASS_NAMES, "forêt & co", "d"]
    normalization = geoload.TileDataset(source).normalization | {"classes": {"mask": class_names}}
    model = create_network().train()
    calls = []
    model.register_forward_pre_hook(lambda module, inputs: calls.append((module.training, inputs[0].clone())))

    (path,) = geoload.predict(model, source, tmp_path / "out", normalize=normalization, size=128, overlap=8)

    assert model.training
    for was_training, images in calls:
        assert not was_training
        assert images.any(dim=(1, 2, 3)).all()  # Windows without data are skipped.

    (classes,) = read_masked(path)
    assert np.array_equal(classes.mask, pixels[0] == 0)
    scores = predict_untiled(create_network(), source, normalization)
    (selected_scores,) = np.take_along_axis(scores, classes.filled(0)[np.newaxis], axis=0)
    assert np.ma.allclose(selected_scores, np.ma.array(scores.max(axis=0), mask=classes.mask), atol=1e-5)

    is_cog, _, _ = cog_validate(path, strict=True, quiet=True)
    assert is_cog
    map_info = read_gdalinfo(path)
    source_info = read_gdalinfo(source)
    for key in ("size", "geoTransform", "cornerCoordinates"):
        assert map_info[key] == source_info[key]
    (band,) = map_info["bands"]
    assert band["categories"] == class_names
    assert band["metadata"][""]["CLASS_2"] == "forêt & co"
    assert band["noDataValue"] == 255
    assert band["overviews"]
    assert band["colorTable"]["entries"][1] == [255, 127, 14, 255]
    assert {entry.name for entry in path.parent.iterdir()} == {"a.tif", "a.tif.aux.xml"}


def test_flips_are_averaged_and_dtype_enables_autocast(tmp_path):
    pixels = create_noise((3, 32, 32), high=4)
    source = write_raster(tmp_path / "in" / "a.tif", pixels)
    image = torch.from_numpy(pixels.astype("float32"))[None]
    model = create_network()
    options = {"size": 32, "overlap": 0}
    expected = sum(model(image.flip(axes)).flip(axes) for axes in ([], [2], [3], [2, 3]))[0].detach() / 4
    (path,) = predict_values(model, source, tmp_path / "out", flips=True, **options)
    np.testing.assert_allclose(read_masked(path), expected, atol=1e-6)
    (path,) = predict_values(model, source, tmp_path / "out", dtype=torch.bfloat16, overwrite=True, **options)
    assert 1e-5 < np.abs(read_masked(path) - model(image)[0].detach().numpy()).max() < 0.05


def test_class_with_a_score_of_minus_infinity_does_not_break_blending(imagery_directory, tmp_path):
    source = imagery_directory / "b.tif"
    for limit in (2000, 8000):  # The two models differ only on large values.

        def classify_by_limit(image, limit=limit):
            band = image[:, 1]
            return torch.stack([torch.zeros_like(band), band * 0 - np.inf, (band > limit).float() - 0.5], 1)

        (path,) = geoload.predict(
            classify_by_limit, source, tmp_path / "out", normalize="raw", size=100, overwrite=True
        )
        assert np.ma.allequal(read_masked(path)[0], 2 * (read_masked(source)[1] > limit))


def test_threshold_makes_two_classes_from_one_channel(imagery_directory, tmp_path):
    source = imagery_directory / "b.tif"
    (path,) = geoload.predict(lambda image: image[:, 1], source, tmp_path / "out", normalize="raw", threshold=5000)
    expected = (read_masked(source)[1] > 5000).astype(int)
    np.testing.assert_array_equal(read_masked(path)[0].filled(9), expected.filled(9))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Conv2d(3, 2, 3), {}, r"returned \(1, 2, 254, 254\).*needs \(1, 2, 256, 256\)"),
        (lambda image: image.permute(0, 2, 3, 1), {}, "channels first"),
        (lambda image: image.mean(dim=(2, 3)), {}, r"returned \(1, 3\)"),
        (lambda image: (image, image), {}, "returned a tuple"),
        (lambda image: image.argmax(1), {}, "returns integers"),
        (lambda image: image[:, :1], {}, "pass `threshold`"),
        (nn.Conv2d(5, 2, 1), {}, r"fails on a trial batch of noise, \(1, 3, 256, 256\)"),
        (return_input, {"classes": ["a", "b"]}, "3 class scores, and there are 2 names"),
        (return_input, {"normalize": "zscore"}, "normalization parameters of the training run"),
        (return_input, {"overlap": 256}, "overlap is 256"),
        (return_input, {"output": "class"}, "Did you mean 'classes'"),
    ],
)
def test_invalid_model_or_argument_is_reported_before_any_file_is_written(
    imagery_directory, tmp_path, model, options, message
):
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.predict(model, imagery_directory, tmp_path / "out", **{"normalize": "raw", **options})
    assert not (tmp_path / "out").exists()
