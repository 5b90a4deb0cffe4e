"""The Triton kernel compiles for real GPUs. tests/integration/training/test_cuda_assembly.py checks its results."""

import json
import os
import subprocess
import sys

import pytest
import torch

from geoload.training.cuda.launch import run_trial_kernel
from tests.support.sample_data import REPOSITORY_ROOT


@pytest.mark.parametrize("capability", [80, 90])
def test_kernel_compiles_and_fuses_arithmetic_only_in_the_filter(tmp_path, capability):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.support.triton_compilation", str(capability)]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)
    assert results.keys() == {"image", "filtered", "classes", "values"}
    for name, result in results.items():
        assert f".target sm_{capability}" in result["ptx"]
        assert result["binary_bytes"] > 0
        assert ("fma." in result["ptx"]) == (name == "filtered")
        assert ".ftz." not in result["ptx"]  # The CPU keeps subnormal numbers.


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="needs Triton's interpreter")
def test_interpreter_is_rejected_for_a_cuda_device():
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET is set"):
        run_trial_kernel(torch.device("cuda", 0))
