"""A new interpreter starts from the caches of tiles and of compiled kernels."""

import geoload
from tests.support.processes import run_python
from tests.support.stored_files import CORRUPTIONS


def test_kernels_run_with_a_truncated_or_unavailable_numba_cache(tmp_path):
    code = """
import numpy as np
from geoload.kernels.random_bits import permute_indices
print(permute_indices(1, 5, np.arange(5)))
"""
    expected = run_python(code, NUMBA_CACHE_DIR=str(tmp_path))
    for suffix in ("nbc", "nbi"):
        files = list(tmp_path.rglob(f"*.{suffix}"))
        assert files
        for path in files:
            CORRUPTIONS["cut"](path)
        assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == expected
        assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == expected
    remove_cache_locators = "import numba.core.caching as caching; caching.CacheImpl._locator_classes = []"
    assert run_python(remove_cache_locators + code) == expected


def test_warm_batch_loads_neither_gdal_nor_the_numba_runtime(imagery_directory):
    code = """
import sys, geoload
from numba.core.runtime import rtsys
image = next(iter(geoload.TileStream(geoload.TileDataset(sys.argv[1]), batch_size=2, shuffle=True)))["image"]
print(image.sum().item(), "rasterio" in sys.modules, rtsys._init)
"""
    expected = next(iter(geoload.TileStream(geoload.TileDataset(imagery_directory), batch_size=2, shuffle=True)))[
        "image"
    ]
    assert run_python(code, imagery_directory) == f"{expected.sum().item()} False False"


def test_first_batch_of_rasters_does_not_import_unused_libraries(imagery_directory):
    code = """
import sys, geoload
next(iter(geoload.TileStream(geoload.TileDataset(sys.argv[1]), batch_size=2, shuffle=True)))
print(*sys.modules)
"""
    cold_modules = set(run_python(code, imagery_directory).split())
    assert "geoload.catalog.builder" in cold_modules
    assert "pydantic" not in cold_modules
    warm_modules = set(run_python(code, imagery_directory).split())
    assert warm_modules & {"pydantic", "pydantic_core", "platformdirs", "zarr", "requests", "botocore"} == set()
