"""Copying batches to accelerators other than CUDA, which a mock stands in for."""

import pytest
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.trainer.connectors.data_connector import _DataHookSelector
from torch.overrides import TorchFunctionMode

from geoload.lightning import TileDataModule
from geoload.training.devices import copy_to_device


class MockAccelerator(TorchFunctionMode):
    """Redirects copies to the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.to and isinstance(args[1], torch.device):
            tensor, device, *_ = args
            if device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            return tensor.to("meta")
        return function(*args, **(kwargs or {}))


def test_float64_stays_on_cpu_with_mps(imagery_directory, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    batch = {"image": torch.ones(1), "transform": torch.ones(1, dtype=torch.float64)}
    device = torch.device("mps")
    data_module = TileDataModule(imagery_directory, batch_size=1)
    hook_owner = _DataHookSelector(LightningModule(), data_module).get_instance("transfer_batch_to_device")
    with MockAccelerator():
        stream_batch = copy_to_device(batch, device)
        lightning_batch = hook_owner.transfer_batch_to_device(batch, device, 0)
    for actual in (stream_batch, lightning_batch):
        assert actual["image"].is_meta
        assert actual["transform"].is_cpu


def test_transfer_to_cpu_does_not_initialize_cuda(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda self: pytest.fail("is_pinned initializes CUDA in torch 2.6"))
    assert copy_to_device({"image": torch.ones(1)}, torch.device("cpu"))["image"].is_cpu
