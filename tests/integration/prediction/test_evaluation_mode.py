"""`predict` runs every module in evaluation mode, and leaves the model as it was."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import geoload
from geoload.cli.main import app
from tests.support.imagery import create_noise, write_raster
from tests.support.prediction_models import ignore_torch_warnings, predict_values
from tests.support.reference import read_masked

pytestmark = ignore_torch_warnings
PIXELS = create_noise((2, 16, 16))


class Network(nn.Module):
    """A model whose output and state both depend on its mode."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3))

    def forward(self, image):
        return {"logits": self.layers(nn.functional.dropout(image, 0.5, self.training))}


@pytest.fixture
def source(tmp_path):
    for name in ("a", "b"):
        write_raster(tmp_path / "source" / f"{name}.tif", PIXELS)
    return tmp_path / "source"


def call_unless_noise(network, image):
    """Call the network only for actual pixels, which are integers."""
    return network(image)["logits"] if torch.equal(image, image.round()) else image[:, [0, 0, 0]]


@pytest.mark.parametrize(
    "wrap_network",
    [
        lambda network: lambda image: network(image)["logits"],
        lambda network: lambda image: network.forward(image)["logits"],
        lambda network: lambda image: call_unless_noise(network, image),
        lambda network: torch.compile(lambda image: network(image)["logits"], backend="eager"),
    ],
    ids=["call", "forward", "branch", "compiled"],
)
def test_wrapped_module_runs_in_evaluation_mode_and_is_restored(source, tmp_path, wrap_network):
    network = Network().train()
    network.layers[0].eval()
    reference = copy.deepcopy(network).eval()
    paths = predict_values(wrap_network(network), source, tmp_path / "maps", size=16)
    expected = reference(torch.from_numpy(PIXELS.astype("float32"))[None])["logits"][0].detach()
    np.testing.assert_allclose(read_masked(paths[0]), expected, rtol=1e-4, atol=1e-2)
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), rtol=0, atol=0)
    assert [module.training for module in network.modules()] == [True, True, False, True]


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(2), nn.Dropout(), nn.Dropout2d()], ids=type)
def test_decomposed_export_in_training_mode_is_rejected(source, tmp_path, layer):
    program = torch.export.export(layer.train(), (torch.zeros(1, 2, 16, 16),)).run_decompositions()
    torch.export.save(program, tmp_path / "model.pt2")
    arguments = ["predict", tmp_path / "model.pt2", source, "-o", tmp_path / "maps", "--normalize", "raw"]
    with pytest.raises(geoload.GeoloadError, match=r"model\.pt2: was exported in training mode"):
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    with pytest.raises(geoload.GeoloadError, match="exported in training mode"):
        predict_values(program.module(), source, tmp_path / "maps", size=16, batch_size=1)


def test_decomposed_export_in_evaluation_mode_is_accepted(source, tmp_path):
    model = nn.Sequential(nn.BatchNorm2d(2), nn.InstanceNorm2d(2), nn.Dropout2d()).eval()
    image = torch.from_numpy(PIXELS.astype("float32"))[None]
    program = torch.export.export(model, (image,)).run_decompositions()
    paths = predict_values(program.module(), source, tmp_path / "maps", size=16, batch_size=1)
    np.testing.assert_allclose(read_masked(paths[0]), model(image)[0].detach(), atol=1e-4)
