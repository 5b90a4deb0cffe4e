"""The full benchmark takes too long for the suite, so these tests check only the names that it uses from geoload."""

from importlib import import_module
from pkgutil import resolve_name

from benchmarks.harness.geoload_loader import PIXEL_KERNELS


def test_all_cases_and_peers_can_be_imported():
    assert import_module("benchmarks.run").CASES


def test_kernels_that_the_benchmark_disables_exist():
    for name in PIXEL_KERNELS:
        assert callable(resolve_name(f"geoload.kernels.{name}"))
