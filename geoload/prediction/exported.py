"""Loading a model that was saved by `torch.export`, for `geoload predict`."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from geoload.errors import ArgumentError
from geoload.prediction.evaluation_mode import EXPORT_HINT, find_training_operation
from geoload.prediction.model import extract_scores
from geoload.training.devices import validate_device
from geoload.utils.paths import make_absolute
from geoload.utils.regular_files import reject_special_file


class _BatchPadder(torch.nn.Module):
    """Pads each batch for a program that accepts only the batch size with which it was exported."""

    def __init__(self, program: torch.nn.Module, batch_size: int) -> None:
        super().__init__()
        self.program = program
        self._batch_size = batch_size

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        # These operations are part of the model's fingerprint.
        padding = image.new_zeros(self._batch_size - len(image), *image.shape[1:])
        return extract_scores(self.program(torch.cat([image, padding])))[: len(image)]


def load_exported_model(model_path: str, device: str | None, precision: str, batch_size: int) -> dict[str, Any]:
    """Load an exported program, and return the keyword arguments with which `predict` runs it.

    `precision` is the name of a torch dtype. If the program has a static batch size, that replaces `batch_size`. If it
    has a static height and width, the result includes `size`.
    """
    path = make_absolute(model_path)
    default_device = "cuda" if not device and torch.cuda.is_available() else "cpu"
    selected_device = validate_device(device or default_device)
    try:
        _check_archive_type(path)
        # torch emits deprecation warnings about its own code here.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            program = move_to_device_pass(torch.export.load(file), selected_device)
            model: torch.nn.Module = program.module()
    except (OSError, RuntimeError, ValueError, LookupError, zipfile.BadZipFile) as error:
        raise ArgumentError(
            f"{path}: cannot be loaded as an exported model ({error}). {EXPORT_HINT}", path=path
        ) from error
    operation = find_training_operation(model)
    if operation:
        raise ArgumentError(f"{path}: was exported in training mode, and runs {operation}. {EXPORT_HINT}", path=path)

    input_node = next(node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs)
    input_shape = input_node.meta["val"].shape  # A dynamic axis has a symbol in place of an integer.
    if isinstance(input_shape[0], int):
        batch_size = input_shape[0]
        model = _BatchPadder(model, batch_size)
    arguments = {
        "model": model,
        "device": selected_device,
        "dtype": getattr(torch, precision),
        "batch_size": batch_size,
    }
    window_shape = tuple(input_shape[-2:])
    if all(isinstance(side, int) for side in window_shape):
        arguments["size"] = window_shape
    return arguments


def _check_archive_type(path: Path) -> None:
    """Raise `ArgumentError` for the other kinds of zip archive that torch writes."""
    reject_special_file(str(path))
    with zipfile.ZipFile(path) as archive:
        entry_names = archive.namelist()
    if any(name.endswith("/constants.pkl") for name in entry_names):
        raise ArgumentError(f"{path}: is a TorchScript file, a format that torch has removed. {EXPORT_HINT}", path=path)
    if any(name.endswith("/data.pkl") for name in entry_names):
        raise ArgumentError(f"{path}: is from `torch.save`, which omits the model's code. {EXPORT_HINT}", path=path)
