"""The assignment of tiles to read groups and packs."""

from types import SimpleNamespace

import numpy as np
import pytest

from geoload.cache.pack_layout import PackLayout
from geoload.model.tiling import Tiling


@pytest.mark.parametrize("block_shape", [[1, 10980], [512, 512], [1024, 1024], [16, 16]])
def test_read_groups_partition_the_tiles_and_start_at_file_blocks(block_shape):
    tiling = Tiling(SimpleNamespace(shapes=np.array([[10980, 10980]]), footprints=None), (256, 256))
    tile_bytes = 12 * 256 * 256 * 2
    layout = PackLayout(["a"], np.array([block_shape]), tiling, tile_bytes, True)
    read_groups = [group for pack in range(len(layout.tile_counts)) for group in layout.list_read_groups(pack)]
    assert sorted(np.concatenate(read_groups)) == list(range(len(tiling)))
    for read_group in read_groups:
        assert not (tiling.get_windows(read_group).origins[0] % block_shape).any()
