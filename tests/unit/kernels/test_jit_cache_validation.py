"""Validation of the machine code that `kernel` loads from Numba's disk cache."""

import os
import runpy

import numba
import pytest

from geoload.kernels.jit import kernel

CONSTANT = 1234567


@pytest.fixture
def run_constant_kernel(tmp_path, monkeypatch):
    """Return a function that compiles or loads a kernel that returns a constant, and calls it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source_path = tmp_path / "constant_kernel.py"

    def run_kernel(constant):
        source_path.write_text(f"def add_constant(value): return value + {constant}")
        os.utime(source_path, (constant, constant))  # The source counts as changed only if the constant has.
        function = runpy.run_path(str(source_path), run_name="builtins")["add_constant"]
        return kernel()(function)(0)

    return run_kernel


def test_corrupt_machine_code_is_not_run(tmp_path, run_constant_kernel):
    assert run_constant_kernel(CONSTANT) == CONSTANT
    (code_path,) = tmp_path.rglob("*.nbc")
    machine_code = code_path.read_bytes()
    assert run_constant_kernel(CONSTANT) == CONSTANT
    code_path.write_bytes(machine_code.replace(CONSTANT.to_bytes(4, "little"), b"\1\1\1\0"))
    assert run_constant_kernel(CONSTANT) == CONSTANT


def test_stale_machine_code_is_not_run(tmp_path, run_constant_kernel):
    assert run_constant_kernel(CONSTANT) == CONSTANT
    (code_path,) = tmp_path.rglob("*.nbc")
    stale_machine_code = code_path.read_bytes()
    assert run_constant_kernel(CONSTANT + 1) == CONSTANT + 1
    # A full disk or a killed process leaves the new index with the old machine code.
    code_path.write_bytes(stale_machine_code)
    assert run_constant_kernel(CONSTANT + 1) == CONSTANT + 1
