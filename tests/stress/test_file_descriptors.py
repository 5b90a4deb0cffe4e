"""The number of open file descriptors does not grow with the number of shards or datasets."""

from pathlib import Path

import numpy as np

import geoload
from tests.support.imagery import create_noise, write_raster
from tests.support.processes import run_python


def count_descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def test_shard_count_can_exceed_the_descriptor_limit(tmp_path):
    for index in range(150):
        write_raster(tmp_path / f"{index}.tif", np.full((1, 8, 8), index, "uint8"))
    code = """
import resource, sys, geoload
from geoload.cache import policy
policy.CACHE_POLICY = policy.CachePolicy(min_unshared_pack_bytes=0)
resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96))
tileset = geoload.open(sys.argv[1])
print([int(tileset.read(str(index), 0, 0, 8, 8, "raw")["image"].mean()) for index in range(150)])
"""
    assert run_python(code, tmp_path) == str(list(range(150)))


def test_open_datasets_share_one_descriptor(tmp_path):
    first_path = write_raster(tmp_path / "0.tif", create_noise((2, 512, 512), seed=0))
    second_path = write_raster(tmp_path / "1.tif", create_noise((2, 512, 512), seed=1))
    first_tileset = geoload.open(first_path)
    initial_count = count_descriptors()
    tilesets = [geoload.open(second_path) for _ in range(20)]
    assert count_descriptors() <= initial_count
    assert first_tileset.version != tilesets[0].version
