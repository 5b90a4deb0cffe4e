"""Maps that a device normalizes, blends and encodes equal the host's. Without a GPU, the CPU acts as that device."""

import functools

import numpy as np
import pytest
import torch

import geoload
from geoload.prediction.runner import PredictionRunner
from tests.support.cuda import ASSEMBLING_DEVICE, requires_cuda
from tests.support.imagery import create_noise, write_raster
from tests.support.prediction_models import create_network, predict_untiled, return_input
from tests.support.random_sources import write_random_source
from tests.support.reference import read_masked

# Windows start every 10 px, and batches end within rows.
WINDOW_OPTIONS = {"size": 16, "overlap": 2, "blend": 4, "batch_size": 3}


@pytest.fixture
def predict_on_device(monkeypatch, tmp_path):
    """A function that predicts into `device` below `tmp_path`, with the device's reader and order of stages."""
    create_runner = functools.partial(PredictionRunner, assembling_device_types=(ASSEMBLING_DEVICE,))

    def run_prediction(model, source, **options):
        with monkeypatch.context() as patch:
            patch.setattr("geoload.prediction.predict.PredictionRunner", create_runner)
            options = {"normalize": "raw", **WINDOW_OPTIONS, **options}
            return geoload.predict(model, source, tmp_path / "device", device=ASSEMBLING_DEVICE, **options)

    return run_prediction


@pytest.fixture
def predict_on_host(tmp_path):
    def run_prediction(model, source, directory_name="host", **options):
        options = {"normalize": "raw", **WINDOW_OPTIONS, **options}
        return geoload.predict(model, source, tmp_path / directory_name, **options)

    return run_prediction


@pytest.fixture
def source(tmp_path):
    """A scene of 3 x 4 windows, of which the first two have no data, and a scene that is smaller than a window."""
    pixels = create_noise((3, 33, 41))
    pixels[:, :16, :27] = 0
    pixels[1, 20:25, 30:] = 0
    write_raster(tmp_path / "source" / "a.tif", pixels, nodata=0)
    write_raster(tmp_path / "source" / "b.tif", create_noise((3, 9, 13)), nodata=0)
    return tmp_path / "source"


def subtract_center_pixel(image):
    """Return scores that differ between neighboring windows, and have the same bits on any device."""
    return image - image[..., 8:9, 8:9]


def select_one_of_300_classes(image):
    return -(image[:, :1] % 300 - torch.arange(300, device=image.device)[:, None, None]).abs()


def assert_same_maps(actual_paths, expected_paths):
    for actual_path, expected_path in zip(actual_paths, expected_paths, strict=True):
        actual = read_masked(actual_path)
        expected = read_masked(expected_path)
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual.data, expected.data)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (subtract_center_pixel, {}),
        (subtract_center_pixel, {"output": "values", "flips": True}),
        (subtract_center_pixel, {"bands": ["2"], "threshold": 0.3, "blend": 0, "size": (16, 24)}),
        (select_one_of_300_classes, {"normalize": "raw", "size": 32}),
    ],
)
def test_device_gives_the_maps_of_the_host(predict_on_device, predict_on_host, source, model, options):
    options = {"normalize": geoload.TileDataset(source).normalization, **options}
    assert_same_maps(predict_on_device(model, source, **options), predict_on_host(model, source, **options))


def test_series_with_stacked_layers_gives_the_map_of_the_host(predict_on_device, predict_on_host, tmp_path):
    def subtract_dates(image):
        return image[:, 0] - image[:, 1]

    config = write_random_source(tmp_path / "source", np.random.default_rng(0), "int16", (14, 24), 2, 2).config
    options = {"bands": ["2", "radar.1", None], "output": "values"}
    expected_paths = predict_on_host(subtract_dates, config, **options)
    assert_same_maps(predict_on_device(subtract_dates, config, **options), expected_paths)


def test_every_backend_gives_its_pixels(predict_on_device, open_with_backend, tmp_path):
    pixels = create_noise((2, 12, 24))
    pixels[:, :, :16] = 0
    path = write_raster(tmp_path / "source" / "a.tif", pixels, nodata=0)
    (map_path,) = predict_on_device(return_input, open_with_backend(path.parent), output="values")
    np.testing.assert_array_equal(read_masked(map_path).filled(0), pixels)


def test_host_normalizes_where_triton_cannot_run(predict_on_device, source, monkeypatch):
    monkeypatch.setattr("geoload.prediction.device_window_reader.find_triton_error", lambda device: "No compiler")
    monkeypatch.setattr("geoload.prediction.device_window_reader.convert_reader", None)
    normalization = geoload.TileDataset(source).normalization
    path, _ = predict_on_device(create_network(), source, normalize=normalization, output="values", overlap=6)
    expected = predict_untiled(create_network(), source, normalization)
    assert np.ma.allclose(read_masked(path), expected, atol=5e-3)  # A GPU may convolve in TF32.


def test_model_may_modify_its_input_and_reuse_its_output(predict_on_device, predict_on_host, source):
    buffer = torch.zeros(3, 3, 16, 16, device=ASSEMBLING_DEVICE)
    batch_sizes = []

    def write_to_buffer(image):
        batch_sizes.append(len(image))
        scores = buffer[: len(image)].copy_(subtract_center_pixel(image))
        image.fill_(torch.nan)
        return scores

    actual_paths = predict_on_device(write_to_buffer, source, output="values")
    assert_same_maps(actual_paths, predict_on_host(subtract_center_pixel, source, output="values"))
    assert batch_sizes == [1, 1, 1, 3, 3, 3, 1]  # There are two calls on noise, and two windows are skipped.


def test_tie_gives_the_lowest_class(predict_on_device, source):
    def tie_all_but_first_class(image):
        return torch.cat([image[:, :1] * 0 - torch.inf, image[:, :1].expand(-1, 70, -1, -1)], dim=1)

    (path,) = predict_on_device(tie_all_but_first_class, source / "b.tif")
    assert np.unique(read_masked(path).data).tolist() == [1]


@pytest.mark.parametrize("score", [torch.nan, torch.inf])
def test_score_that_is_not_finite_is_located_only_where_there_is_data(predict_on_device, tmp_path, score):
    def replace_score(image, value):
        return torch.cat([image * 0, image.masked_fill(image == value, score)], dim=1)

    pixels = np.ones((1, 26, 26), "uint16")
    pixels[0, 2, 3] = 0
    pixels[0, 20, 20] = 7
    path = write_raster(tmp_path / "source" / "a.tif", pixels, nodata=0)
    with pytest.raises(geoload.ArgumentError, match="'a' near row 11, column 11: the model's scores are not finite"):
        predict_on_device(functools.partial(replace_score, value=7), path)
    (map_path,) = predict_on_device(functools.partial(replace_score, value=0), path)
    np.testing.assert_array_equal(read_masked(map_path).data, np.where(pixels, 1, 255))


def test_device_resumes_a_run_of_the_host(predict_on_device, predict_on_host, tmp_path):
    path = write_raster(tmp_path / "source" / "a.tif", create_noise((2, 56, 16)))
    batch_sizes = []

    def record_and_call(image, failing_call=None):
        batch_sizes.append(len(image))
        return subtract_center_pixel(image) * (torch.nan if len(batch_sizes) == failing_call else 1)

    with pytest.raises(geoload.ArgumentError, match="not finite"):
        predict_on_host(functools.partial(record_and_call, failing_call=4), path, directory_name="device")
    batch_sizes.clear()
    actual_paths = predict_on_device(record_and_call, path)
    assert batch_sizes == [1, 1, 3]  # Three of five rows were written, and the last of those blends into the next.
    assert_same_maps(actual_paths, predict_on_host(subtract_center_pixel, path))


@requires_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("output", ["classes", "values"])
def test_batches_need_no_synchronization_even_if_the_device_lags(predict_on_host, tmp_path, output):
    pixels = create_noise((3, 900, 1500))
    pixels[:, :400, :700] = 0
    path = write_raster(tmp_path / "source" / "a.tif", pixels, nodata=0)
    matrix = torch.zeros(4096, 4096, device="cuda")

    def delay_and_call(image):
        if len(image) > 1:  # The calls on noise have ended, and only they may synchronize.
            torch.cuda.set_sync_debug_mode("error")
            matrix @ matrix
        return subtract_center_pixel(image)

    options = {"normalize": "raw", "size": 128, "overlap": 16, "blend": 16, "batch_size": 5, "output": output}
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            actual_paths = geoload.predict(delay_and_call, path, tmp_path / "device", device="cuda", **options)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_maps(actual_paths, predict_on_host(subtract_center_pixel, path, **options))
