"""A sample's `transform` maps its delivered pixels to the ground."""

import numpy as np
import pytest
from affine import Affine

import geoload
from tests.support.imagery import TRANSFORM, write_raster


@pytest.mark.parametrize(("augment", "size", "orientation_count"), [("d4", 6, 8), ("flips", (4, 7), 4)])
def test_transform_locates_each_augmented_pixel(tmp_path, open_with_backend, augment, size, orientation_count):
    scene_transform = TRANSFORM @ Affine.rotation(20) @ Affine.scale(1, 2)
    path = write_raster(tmp_path / "a.tif", np.indices((20, 30)).astype("int16"), transform=scene_transform)
    dataset = geoload.TileDataset(
        open_with_backend(path), size=size, normalize="raw", augment=augment, sampler=geoload.RandomCrops(80)
    )
    samples = [dataset[0]]
    for batch in geoload.TileStream(dataset, batch_size=3):
        samples += [{key: tensor[index] for key, tensor in batch.items()} for index in range(len(batch["scene"]))]
    for sample in samples:
        scene_rows, scene_columns = sample["image"].double().numpy() + 0.5
        rows, columns = np.indices(scene_rows.shape) + 0.5
        actual = Affine(*sample["transform"].tolist()) @ (columns, rows)
        np.testing.assert_allclose(actual, scene_transform @ (scene_columns, scene_rows), rtol=0, atol=1e-6)
    assert len({tuple(sample["transform"][[0, 1, 3, 4]].tolist()) for sample in samples}) == orientation_count
