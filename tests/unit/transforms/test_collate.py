"""The collation of samples of unequal sizes."""

import pytest
import torch
from torchvision.transforms import v2

from geoload import transforms
from tests.support.transform_source import read_crop_batch, write_pattern_source


def test_samples_of_unequal_sizes_are_padded_as_invalid_and_unlabeled(tmp_path):
    source = write_pattern_source(tmp_path)
    options = {"size": 32, "transform": v2.RandomResize(20, 40)}
    with pytest.raises(RuntimeError, match="pad_collate"):
        read_crop_batch(source, **options)
    batch = read_crop_batch(source, stream_options={"collate_fn": transforms.pad_collate}, **options)
    assert torch.equal(batch["mask"] != -100, batch["valid"].any(dim=1))
    assert 0.3 < batch["valid"].float().mean() < 0.8
