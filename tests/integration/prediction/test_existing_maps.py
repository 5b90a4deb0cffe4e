"""`predict` resumes an interrupted run, keeps no stale map, and replaces no finished one."""

import functools

import numpy as np
import pytest
import torch
from torch import nn

import geoload
from geoload.prediction.runner import PredictionRunner
from tests.support.imagery import create_noise, write_layers_config, write_raster
from tests.support.prediction_models import create_network, predict_values, return_input
from tests.support.reference import read_masked

PIXELS = create_noise((2, 16, 16))


@pytest.fixture
def source(tmp_path):
    """Two scenes of one window each."""
    for name in ("a", "b"):
        write_raster(tmp_path / "source" / f"{name}.tif", PIXELS)
    return tmp_path / "source"


def predict_chips(model, source, **options):
    return predict_values(model, source, source.parent / "maps", size=16, **options)


def create_torch_rule(value):
    return lambda image: (image == value).float()


def create_numpy_rule(value):
    """Return a model that cannot be traced, since its values leave torch."""
    return lambda image: torch.from_numpy(image.numpy() == value).float()


@pytest.mark.parametrize(("fails_in_writer", "checkpoint_interval_seconds"), [(False, 100), (True, 0)])
def test_interrupted_run_resumes_and_another_model_restarts(
    imagery_directory, tmp_path, monkeypatch, fails_in_writer, checkpoint_interval_seconds
):
    create_runner = functools.partial(PredictionRunner, checkpoint_interval_seconds=checkpoint_interval_seconds)
    monkeypatch.setattr("geoload.prediction.predict.PredictionRunner", create_runner)
    network = create_network()
    normalization = geoload.TileDataset(imagery_directory).normalization
    maps_directory = tmp_path / "out"
    batch_sizes = []

    def run_prediction(model=network, failing_call=None, output_directory=maps_directory, overwrite=False):
        def record_and_call(image):
            batch_sizes.append(len(image))
            should_fail = len(batch_sizes) == failing_call
            if should_fail and not fails_in_writer:
                raise KeyboardInterrupt
            return model(image) * (np.nan if should_fail else 1)  # The writer rejects NaN scores.

        batch_sizes.clear()
        options = {"size": 64, "overlap": 8, "batch_size": 4, "overwrite": overwrite}
        return geoload.predict(record_and_call, imagery_directory, output_directory, normalize=normalization, **options)

    expected_maps = [read_masked(path) for path in run_prediction(output_directory=tmp_path / "uninterrupted")]
    window_count = sum(batch_sizes)
    with pytest.raises(geoload.GeoloadError if fails_in_writer else KeyboardInterrupt):
        run_prediction(failing_call=14)
    assert not list(maps_directory.rglob("*.tif"))

    for path, expected in zip(run_prediction(), expected_maps, strict=True):
        assert np.array_equal(read_masked(path), expected)
    assert sum(batch_sizes) < window_count - 10
    assert not (maps_directory / ".geoload-partial").exists()

    assert run_prediction()
    assert batch_sizes == [1, 1]  # Only the two calls on noise.
    assert run_prediction(overwrite=True)
    assert sum(batch_sizes) == window_count
    assert run_prediction()

    write_raster(imagery_directory / "b.tif", create_noise((3, 20, 20)), nodata=0, descriptions=normalization["bands"])
    with pytest.raises(geoload.StorageError, match=r"b\.tif: is a finished map"):
        run_prediction()
    (maps_directory / "b.tif").unlink()
    _, replaced_path = run_prediction()
    assert read_masked(replaced_path).shape == (1, 20, 20)
    assert batch_sizes == [1, 1, 1]

    negated_path, _ = run_prediction(lambda image: -network(image), overwrite=True)
    assert not np.array_equal(read_masked(negated_path), expected_maps[0])


@pytest.mark.parametrize(("create_rule", "overwrite"), [(create_torch_rule, True), (create_numpy_rule, False)])
def test_interrupted_run_does_not_repeat_its_finished_maps(source, create_rule, overwrite):
    batch_sizes = []

    def record_and_call(image):
        batch_sizes.append(len(image))
        return create_rule(7)(image)

    blocking_directory = source.parent / "maps" / "b.tif.aux.xml"  # It makes the second map fail as it is published.
    blocking_directory.mkdir(parents=True)
    with pytest.raises(geoload.GeoloadError, match="cannot be written"):
        predict_chips(record_and_call, source, overwrite=overwrite)
    blocking_directory.rmdir()
    batch_sizes.clear()
    paths = predict_chips(record_and_call, source, overwrite=overwrite)
    assert batch_sizes == [1, 1, 1]  # The two calls on noise, and the one window of the second scene.
    np.testing.assert_array_equal(read_masked(paths[1]), PIXELS == 7)


def test_source_files_and_foreign_files_are_not_overwritten(imagery_directory, tmp_path):
    write_raster(tmp_path / "labels" / "b.tif", create_noise((1, 9, 9)))
    (tmp_path / "link").symlink_to(imagery_directory)
    expected_contents = {path: path.read_bytes() for path in tmp_path.rglob("*.tif")}
    cases = [
        (imagery_directory, imagery_directory),
        (imagery_directory, imagery_directory / "maps"),
        (write_layers_config(tmp_path, image={"files": "imagery"}), imagery_directory / "maps"),
        (imagery_directory / "*.tif", tmp_path / "link"),
        (geoload.open(imagery_directory), imagery_directory),
        (imagery_directory, tmp_path / "labels"),
    ]
    for source, output_directory in cases:
        with pytest.raises(geoload.GeoloadError, match=r"[Cc]hoose a"):
            predict_values(return_input, source, output_directory)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.tif")} == expected_contents


def test_model_change_that_affects_only_a_shape_is_detected(source):
    def count_matches(image):
        return torch.full_like(image, len(image[image == image.round()]) == image.numel())

    def count_nothing(image):
        return torch.full_like(image, len(image[image == image.round()]) < 0)

    predict_chips(count_matches, source, overwrite=True)
    with pytest.raises(geoload.GeoloadError, match="is a finished map"):
        predict_chips(count_nothing, source)


def test_model_that_fills_a_cache_in_its_first_call_keeps_its_maps(source):
    create_embedding = functools.cache(lambda width: torch.arange(width).sin())

    def add_embedding(image):
        return image + create_embedding(image.shape[-1])

    assert predict_chips(add_embedding, source) == predict_chips(add_embedding, source)


@pytest.mark.parametrize("create_rule", [create_torch_rule, create_numpy_rule])
def test_model_change_that_noise_does_not_reveal_needs_overwrite(source, create_rule):
    old_value, new_value = PIXELS[0, 0, :2].tolist()
    paths = predict_chips(create_rule(old_value), source)
    assert predict_chips(create_rule(old_value), source) == paths
    with pytest.raises(geoload.GeoloadError, match=r"a\.tif: is a finished map.*overwrite=True"):
        predict_chips(create_rule(new_value), source)
    np.testing.assert_array_equal(read_masked(paths[0]), old_value == PIXELS)
    predict_chips(create_rule(new_value), source, overwrite=True)
    np.testing.assert_array_equal(read_masked(paths[1]), new_value == PIXELS)
    assert sorted(path.name for path in paths[0].parent.iterdir()) == ["a.tif", "b.tif"]


def test_model_with_other_weights_does_not_replace_finished_maps(source):
    paths = predict_chips(nn.Conv2d(2, 1, 1), source)
    expected_contents = [path.read_bytes() for path in paths]
    with pytest.raises(geoload.GeoloadError, match=r"a\.tif: is a finished map.*b\.tif"):
        predict_chips(nn.Conv2d(2, 1, 1), source)
    assert [path.read_bytes() for path in paths] == expected_contents
