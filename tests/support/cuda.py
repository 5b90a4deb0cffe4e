"""Running the device's code: on a GPU where there is one, and otherwise on the CPU under Triton's interpreter."""

import pytest
import torch

from tests.support.streams import override_stream_policy

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
ASSEMBLING_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def use_device_assembly(monkeypatch):
    """Make streams run the Triton kernel for `ASSEMBLING_DEVICE`, and return that device."""
    override_stream_policy(monkeypatch, assembling_device_types=(ASSEMBLING_DEVICE,))
    return ASSEMBLING_DEVICE


def copy_to_host(batch):
    return {key: tensor.cpu() for key, tensor in batch.items()}
