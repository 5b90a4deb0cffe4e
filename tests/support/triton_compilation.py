"""Compile the Triton kernel for GPUs that this machine lacks, and print the PTX of each configuration as JSON.

It runs as a separate process, because the tests' own process may use Triton's interpreter.
"""

import json
import sys

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from geoload.training.cuda.kernel import assemble_on_device
from geoload.training.cuda.launch import KernelCall, create_kernel_arguments, get_compiler_options

WARP_SIZE = 32
# Together these take every branch of the kernel: kind, raw dtype, output dtype, channel count, and whether it filters.
CONFIGURATIONS = {
    "image": ("image", "uint16", torch.float16, 3, False),
    "filtered": ("image", "float16", torch.bfloat16, 2, True),
    "classes": ("classes", "uint8", torch.int64, 1, False),
    "values": ("values", "float64", torch.float32, 1, False),
}


def compile_kernel(capability, kind, raw_dtype, output_dtype, channel_count, is_filtered):
    call = KernelCall(
        table=torch.empty(1, 32, dtype=torch.int64),
        box_count=1,
        tile_column_count=1,
        output=torch.empty(1, channel_count, 32, 32, dtype=output_dtype),
        output_channels=torch.arange(channel_count),
        valid=torch.empty(1, 32, 32, dtype=torch.bool),
        step_count=1,
        raw_dtype=np.dtype(raw_dtype),
        kind=kind,
        is_filtered=is_filtered,
        merges_valid=is_filtered,
    )
    arguments = create_kernel_arguments(call)
    signature = {}
    constants = {}
    for parameter in assemble_on_device.params:
        value = arguments[parameter.name]
        # A launch also makes a constant of an integer argument that is 1.
        if parameter.is_constexpr or (type(value) is int and value == 1 and not parameter.do_not_specialize):
            signature[parameter.name] = "constexpr"
            constants[parameter.name] = value
        else:
            signature[parameter.name] = mangle_type(value)
    source = ASTSource(assemble_on_device, signature, constants)
    return triton.compile(source, GPUTarget("cuda", capability, WARP_SIZE), get_compiler_options(call))


def main():
    results = {}
    for name, configuration in CONFIGURATIONS.items():
        compiled = compile_kernel(int(sys.argv[1]), *configuration)
        results[name] = {"ptx": compiled.asm["ptx"], "binary_bytes": len(compiled.asm["cubin"])}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
