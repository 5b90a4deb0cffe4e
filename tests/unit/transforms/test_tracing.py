"""The output of `trace`."""

from torchvision.transforms import v2

import geoload
from geoload import transforms
from tests.support.transform_source import CLASS_COUNT, write_pattern_source


def test_trace_prints_and_draws_each_step(tmp_path, capsys):
    sample = geoload.TileDataset(write_pattern_source(tmp_path), size=64)[0]
    picture_path = tmp_path / "steps.png"
    result = transforms.trace([v2.CenterCrop(20), transforms.OneHot(CLASS_COUNT)], sample, picture_path)
    assert result["mask"].shape == (CLASS_COUNT, 20, 20)
    assert picture_path.read_bytes().startswith(b"\x89PNG")
    output = capsys.readouterr().out
    assert "CenterCrop: " in output
    assert "mask       Tensor   (20, 20)             int64    1 to 8" in output
