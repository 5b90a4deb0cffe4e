"""The selection of the windows in a preview."""

import geoload
from geoload.batching.sample_reader import SampleReader
from geoload.inspection.preview_samples import select_windows
from tests.support.imagery import create_noise, write_raster


def test_windows_span_the_scene_and_exclude_mostly_padded_tiles(tmp_path):
    tileset = geoload.open(write_raster(tmp_path / "a.tif", create_noise((1, 130, 130))))
    reader = SampleReader(tileset.scenes, tileset.backends)
    windows = select_windows(tileset.scenes, reader, label_names=[], sample_count=8, size=16)
    assert windows.rows.tolist() == list(range(0, 128, 16))
    assert len(set(windows.columns)) > 3
    assert windows.columns.max() < 128
