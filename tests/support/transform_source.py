"""A source whose layers hold the same pattern, which shows whether a transform keeps them aligned."""

import numpy as np

import geoload
from tests.support.imagery import create_noise, write_layers_config, write_raster

CLASS_COUNT = 9  # The pattern holds 1 to 8, so class 0 appears only where a transform has filled in a pixel.


def write_pattern_source(directory):
    """Return a config of two dates of five bands with nodata. Band 1, `radar` and `mask` hold the same pattern."""
    pattern = create_noise((1, 300, 290), "uint8", high=CLASS_COUNT)
    for day in (1, 2):
        pixels = np.concatenate([pattern, create_noise((4, 300, 290), seed=day)])
        pixels[:, 100:130, 50 * day : 200] = 0
        pixels[2, ::7] = 0
        write_raster(directory / f"a_2020-01-0{day}.tif", pixels, nodata=0, scales=[0.5] * 5)
    write_raster(directory / "pattern/a.tif", pattern.astype("float32"))
    return write_layers_config(
        directory,
        image={"files": "{scene}_{time}.tif"},
        radar={"files": "pattern/{scene}.tif"},
        mask={"files": "pattern/{scene}.tif"},
        split={"block": 100},
    )


def read_crop_batch(source, batch_size=24, stream_options=None, normalize="raw", **dataset_options):
    """Return one batch of random crops, whose locations depend only on the source, the size and the split."""
    dataset = geoload.TileDataset(
        source, sampler=geoload.RandomCrops(batch_size), normalize=normalize, **dataset_options
    )
    (batch,) = geoload.TileStream(dataset, batch_size=batch_size, **(stream_options or {}))
    return batch
