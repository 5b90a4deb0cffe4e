"""Launching the Triton kernel. Only this module and the kernel's import Triton."""

import threading
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from geoload.training.cuda.kernel import BLOCK_SIDE, assemble_on_device
from geoload.utils.arithmetic import ceil_div

_MAX_LANE_COUNT = 16
_launch_lock = threading.Lock()  # Triton's compiler and its interpreter are not thread-safe.


class KernelCall(NamedTuple):
    """The arguments of `assemble_on_device` for one group of channels. Its parameters describe them."""

    table: torch.Tensor
    box_count: int
    tile_column_count: int
    output: torch.Tensor
    output_channels: torch.Tensor
    valid: torch.Tensor | None  # This is None for an image whose validity is not a key of the sample.
    step_count: int
    raw_dtype: np.dtype[Any]
    kind: str
    is_filtered: bool
    merges_valid: bool


def launch_kernel(call: KernelCall) -> None:
    """Enqueue the kernel on this thread's current stream. Its first launch for a configuration compiles it."""
    frame_count, _, height, width = call.output.shape
    block_count = frame_count * ceil_div(height, BLOCK_SIDE) * ceil_div(width, BLOCK_SIDE)
    arguments = create_kernel_arguments(call)
    with _launch_lock:
        assemble_on_device[(block_count,)](**arguments, **get_compiler_options(call))


def get_compiler_options(call: KernelCall) -> dict[str, Any]:
    """Return Triton's options. The filter's sums need so many registers that a thread computes one pixel, not two."""
    return {"num_warps": 8 if call.is_filtered else 4, "enable_fp_fusion": call.is_filtered}


def create_kernel_arguments(call: KernelCall) -> dict[str, Any]:
    _, _, height, width = call.output.shape
    frame_stride, channel_stride, row_stride, column_stride = call.output.stride()
    channel_count = len(call.output_channels)
    valid = None
    valid_step_count = 0
    if call.valid is not None:
        valid = call.valid.view(torch.uint8)
        valid_step_count = valid[0].numel() // (height * width)
    return {
        "table": call.table,
        "table_pitch": call.table.stride(0),
        "box_count": call.box_count,
        "tile_column_count": call.tile_column_count,
        "output": call.output,
        "frame_stride": frame_stride,
        "channel_stride": channel_stride,
        "row_stride": row_stride,
        "column_stride": column_stride,
        "output_channels": call.output_channels,
        "valid": valid,
        "valid_step_count": valid_step_count,
        "step_count": call.step_count,
        "height": height,
        "width": width,
        "channel_count": channel_count,
        "lane_count": ceil_div(channel_count, ceil_div(channel_count, _MAX_LANE_COUNT)),
        "raw_dtype": getattr(tl, call.raw_dtype.name),
        "kind": call.kind,
        "is_filtered": call.is_filtered,
        "writes_valid": call.kind == "image" and valid is not None,
        "merges_valid": call.merges_valid,
    }


def run_trial_kernel(device: torch.device) -> None:
    """Raise if Triton cannot build and run a kernel on `device`, as when the machine has no C compiler."""
    if device.type != "cpu" and not isinstance(assemble_on_device, triton.JITFunction):
        raise RuntimeError("TRITON_INTERPRET is set, and the interpreter cannot read tiles at device addresses.")
    with _launch_lock:
        _write_one[(1,)](torch.empty(1, dtype=torch.int32, device=device), enable_fp_fusion=False)


@triton.jit
def _write_one(output: tl.tensor) -> None:
    tl.store(output, 1)
