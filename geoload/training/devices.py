"""Validating a device, and copying batches to it."""

import torch

from geoload.errors import ArgumentError
from geoload.training.batches import Batch


def validate_device(device: str | int | torch.device) -> torch.device:
    """Return `device` as a `torch.device`. Raise `ArgumentError` if this machine does not have it."""
    try:
        parsed_device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(
            f"device is {device!r}, which torch cannot use here ({error}). Try 'cuda' or 'cpu'."
        ) from error
    if parsed_device.type in ("cpu", "meta"):
        return parsed_device
    count_devices = getattr(getattr(torch, parsed_device.type, None), "device_count", None)
    device_count = count_devices() if count_devices else 0
    if (parsed_device.index or 0) >= device_count:
        raise ArgumentError(
            f"device is {device!r}, but torch finds {device_count} {parsed_device.type} devices. "
            "Choose another device, or omit `device`."
        )
    return parsed_device


def can_pin_memory() -> bool:
    """Return whether torch can pin memory here. It does not for Apple's GPUs, which share the host's memory."""
    return torch.cuda.is_available() or torch.xpu.is_available()


def is_transferable(value: object, device: torch.device) -> bool:
    """Return whether `value` is a tensor that `device` supports. Apple's GPUs lack float64, as in `transform`."""
    return isinstance(value, torch.Tensor) and not (device.type == "mps" and value.dtype == torch.float64)


def copy_to_device(batch: Batch, device: torch.device | None) -> Batch:
    """Return `batch` with its tensors on `device`, or unchanged for None. Pinned tensors are copied asynchronously."""
    if device is None:
        return batch
    copied_batch = dict(batch)
    for key, value in batch.items():
        if is_transferable(value, device):
            copied_batch[key] = value.to(device, non_blocking=device.type != "cpu" and value.is_pinned())
    return copied_batch
