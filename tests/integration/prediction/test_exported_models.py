"""`geoload predict` runs a model that `torch.export` saved, and rejects other files."""

import json
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import geoload
from geoload.cli.main import app
from tests.support.prediction_models import create_network, ignore_torch_warnings, predict_untiled
from tests.support.reference import read_masked

pytestmark = ignore_torch_warnings
EXAMPLE_INPUTS = (torch.zeros(3, 3, 96, 96),)


def run_predict_command(model_path, source, normalization, *options):
    """Return the paths of the maps, which are written beside the model."""
    normalization_path = model_path.with_name("normalization.json")
    normalization_path.write_text(json.dumps(normalization))
    arguments = [model_path, source, "-o", model_path.with_name("out"), "--normalize", normalization_path, *options]
    result = CliRunner().invoke(app, ["predict", *map(str, arguments), "--values", "--json"], catch_exceptions=False)
    return json.loads(result.stdout)["maps"]


def test_export_with_static_shapes_gives_the_window_size_and_batch_size(imagery_directory, tmp_path):
    normalization = geoload.TileDataset(imagery_directory).normalization
    torch.export.save(torch.export.export(create_network().eval(), EXAMPLE_INPUTS), tmp_path / "model.pt2")
    (path,) = run_predict_command(tmp_path / "model.pt2", imagery_directory / "b.tif", normalization)
    expected = predict_untiled(create_network(), imagery_directory / "b.tif", normalization)
    assert np.ma.allclose(read_masked(path), expected, atol=1e-5)


def save_training_export(path):
    torch.export.save(torch.export.export(nn.BatchNorm2d(3), EXAMPLE_INPUTS), path)


def save_torchscript(path):
    """Write the archive entries that `torch.jit.save` wrote."""
    with zipfile.ZipFile(path, "w") as archive:
        for entry in ("data.pkl", "constants.pkl", "code/__torch__.py", "version"):
            archive.writestr(f"script/{entry}", b"")


def save_weights(path):
    torch.save(create_network().state_dict(), path)


def save_json(path):
    path.write_text("{}")


@pytest.mark.parametrize(
    ("filename", "save_model", "message"),
    [
        ("training.pt2", save_training_export, "training mode"),
        ("script.pt", save_torchscript, "TorchScript.*torch.export"),
        ("weights.pt", save_weights, "torch.save"),
        ("model.json", save_json, "cannot be loaded"),
    ],
)
def test_file_that_is_not_an_evaluation_export_is_rejected(imagery_directory, tmp_path, filename, save_model, message):
    normalization = geoload.TileDataset(imagery_directory).normalization
    save_model(tmp_path / filename)
    with pytest.raises(geoload.GeoloadError, match=message):
        run_predict_command(tmp_path / filename, imagery_directory / "b.tif", normalization, "--size", 96)
