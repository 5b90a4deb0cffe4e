"""The kernel cache: its invalidation, and the private API of Numba that it relies on."""

import ast
import dis
import importlib
import inspect
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache, IndexDataCacheFile

import geoload
from geoload.kernels.jit import kernel
from tests.support.processes import run_python

PACKAGE_DIRECTORY = Path(geoload.__file__).parent
JIT_MODULE_NAMES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if "geoload.kernels.jit" in path.read_text(encoding="utf-8")
]
# The kernel is in `geoload.filesystems`, and inlines a function of its package and a constant of `geoload.kernels`.
PROBE_SOURCES = {
    "kernels/probe_constant.py": "OFFSET = 1",
    "filesystems/probe_helper.py": """
from geoload.kernels.jit import inlined
@inlined
def get_term(): return 10
""",
    "filesystems/probe_kernel.py": """
from geoload.filesystems.probe_helper import get_term
from geoload.kernels.jit import kernel
from geoload.kernels.probe_constant import OFFSET
@kernel()
def compute_sum(): return 100 + get_term() + OFFSET
""",
}
RUN_PROBE = """
import sys
sys.dont_write_bytecode = True  # Python's own cache misses an edit that keeps the size within the same second.
sys.path.insert(0, sys.argv[1])
from geoload.filesystems.probe_kernel import compute_sum
print(compute_sum(), "hit" if compute_sum.stats.cache_hits else "miss", "numba.np.arraymath" in sys.modules)
"""


def list_global_names(code):
    """Return the names of the globals that a code object and its nested functions read."""
    names = {instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL"}
    for constant in filter(inspect.iscode, code.co_consts):
        names |= list_global_names(constant)
    return names


def find_geoload_dependencies(module):
    """Return the geoload modules whose names the compiled functions of `module` read, directly or through globals."""
    names = set()
    for value in vars(module).values():
        function = inspect.unwrap(value) if type(value).__module__.startswith("numba.") else None
        if inspect.isfunction(function) and function.__module__ == module.__name__:
            names |= list_global_names(function.__code__)
    dependencies = set()
    for statement in reversed(ast.parse(inspect.getsource(module)).body):
        match statement:
            case ast.ImportFrom(module=source, names=aliases) if source.startswith("geoload"):
                if names & {alias.asname or alias.name for alias in aliases}:
                    dependencies.add(source)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.FunctionDef(name=name) if name in names:
                nodes = [statement.value] if isinstance(statement, ast.Assign) else statement.body
                names |= {child.id for node in nodes for child in ast.walk(node) if isinstance(child, ast.Name)}
    return dependencies


def test_compiled_code_reads_only_modules_that_invalidate_its_cache():
    dependencies_by_module = {}
    for module_name in JIT_MODULE_NAMES:
        module = importlib.import_module(module_name)
        dependencies_by_module[module_name] = find_geoload_dependencies(module)
        for dependency in dependencies_by_module[module_name] - {"geoload.model.boxes"}:
            package_name, _, _ = dependency.rpartition(".")
            assert package_name in ("geoload.kernels", module.__package__), f"{module_name} compiles in {dependency}"
    assert "geoload.filesystems.stat_hashes" in dependencies_by_module["geoload.filesystems.sendfile"]


def test_cache_loads_without_compiler_until_any_compiled_source_changes(tmp_path):
    package_copy = tmp_path / "geoload"
    shutil.copytree(PACKAGE_DIRECTORY, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    for relative_path, source in PROBE_SOURCES.items():
        (package_copy / relative_path).write_text(source)

    def run_probe():
        """Return the kernel's result, the cache's outcome, and whether Numba imported its compiler."""
        return run_python(RUN_PROBE, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    def edit_source(relative_path):
        (package_copy / relative_path).write_text(PROBE_SOURCES[relative_path].replace("1", "2"))

    assert run_probe() == "111 miss True"
    assert run_probe() == "111 hit False"
    edit_source("kernels/probe_constant.py")
    assert run_probe() == "112 miss True"
    edit_source("filesystems/probe_helper.py")
    assert run_probe() == "122 miss True"
    edit_source("filesystems/probe_kernel.py")
    assert run_probe() == "222 miss True"
    with (package_copy / "model/boxes.py").open("a") as file:
        file.write("# edited\n")
    assert run_probe() == "222 miss True"


@pytest.mark.parametrize(
    ("method", "expected_parameters"),
    [
        (FunctionCache.__init__, ["self", "py_func"]),
        (FunctionCache.load_overload, ["self", "sig", "target_context"]),
        (FunctionCache._load_overload, ["self", "sig", "target_context"]),
        (FunctionCache.save_overload, ["self", "sig", "data"]),
        (FunctionCache._index_key, ["self", "sig", "codegen"]),
        (IndexDataCacheFile.__init__, ["self", "cache_path", "filename_base", "source_stamp"]),
        (IndexDataCacheFile.load, ["self", "key"]),
        (IndexDataCacheFile.save, ["self", "key", "data"]),
    ],
)
def test_numba_methods_have_expected_parameters(method, expected_parameters):
    assert list(inspect.signature(method).parameters) == expected_parameters


def test_numba_has_attributes_that_are_replaced(tmp_path, monkeypatch):
    """If Numba renamed one of them, the assignment in `jit` would succeed and have no effect."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    dispatcher = numba.njit(list_global_names, cache=True)
    assert isinstance(dispatcher._cache, FunctionCache)
    assert isinstance(dispatcher._cache._cache_file, IndexDataCacheFile)


def test_kernel_cannot_allocate_with_numba_runtime(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    @kernel()
    def allocate_array():
        return np.empty(1)

    with pytest.raises(numba.TypingError, match="Only accept returning of array passed into the function"):
        allocate_array()
