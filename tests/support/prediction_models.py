"""Models and reference results for tests of `geoload.predict`."""

import pytest
import torch
from torch import nn

import geoload
from tests.support.samples import read_scene

ignore_torch_warnings = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def return_input(image):
    return image


def create_network():
    """Return a deterministic network from 3 bands to 4 scores, whose receptive field is 7 px."""
    torch.manual_seed(0)
    layers = []
    for input_count, output_count in ((3, 6), (6, 6), (6, 4)):
        layers += [nn.Conv2d(input_count, output_count, 3, padding=1), nn.Tanh()]
    return nn.Sequential(*layers)


def predict_untiled(model, source, normalization):
    """Return the (K,H,W) output of `model` on the entire first scene of `source`."""
    image = read_scene(geoload.open(source), normalization)["image"]
    with torch.no_grad():
        return model(torch.from_numpy(image)[None])[0].numpy()


def predict_values(model, source, output_directory, normalize="raw", **options):
    return geoload.predict(model, source, output_directory, normalize=normalize, output="values", **options)
