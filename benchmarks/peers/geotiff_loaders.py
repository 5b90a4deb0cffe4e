"""Peers that decode GeoTIFFs in every epoch: TorchGeo, and a dataset written directly on rasterio."""

import os
from functools import partial

import numpy as np
import rasterio
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness.layouts import CHIP_BATCH_SIZE, STRIDE_BY_BAND
from benchmarks.harness.workload import BATCH_SIZE, CROPS_PER_EPOCH, TILE_SIZE
from benchmarks.peers.collation import get_worker_options, normalize_tiles

LARGE_GDAL_CACHE = {"GDAL_CACHEMAX": "4000"}  # It holds all decoded blocks.
# In a first epoch, peers are not charged for computing statistics.
_CENTER = 1500
_MULTIPLIER = 1 / 1000


def create_torchgeo_crop_loader(workload, worker_count):
    """Return random crops of the scenes, after one epoch that fills GDAL's cache."""
    from torchgeo.datasets import RasterDataset
    from torchgeo.samplers import RandomGeoSampler

    os.environ.update(LARGE_GDAL_CACHE)
    dataset = RasterDataset(workload.scene_paths)
    loader = DataLoader(
        dataset,
        BATCH_SIZE,
        sampler=RandomGeoSampler(dataset, TILE_SIZE, CROPS_PER_EPOCH),
        collate_fn=partial(_collate_images, workload),
        **get_worker_options(worker_count),
    )
    for _ in loader:
        pass
    return loader


def create_torchgeo_band_loader(directory, worker_count):
    """Return dicts of shuffled, labeled tiles of the files that `ensure_sentinel_2_files` wrote to `directory`."""
    from torchgeo.datasets import RasterDataset
    from torchgeo.samplers import GridGeoSampler

    class BandDataset(RasterDataset):
        filename_glob = "*_B02.tif"
        filename_regex = r".*_(?P<band>B..)\.tif"
        separate_files = True
        all_bands = tuple(STRIDE_BY_BAND)

    class LabelDataset(RasterDataset):
        is_image = False

    dataset = BandDataset(directory / "bands") & LabelDataset(directory / "labels")
    windows = list(GridGeoSampler(dataset, TILE_SIZE))
    windows = [windows[index] for index in np.random.default_rng().permutation(len(windows))]
    worker_options = get_worker_options(worker_count)
    return DataLoader(dataset, BATCH_SIZE, sampler=windows, collate_fn=_collate_labeled_samples, **worker_options)


def create_rasterio_chip_loader(directory, worker_count):
    """Return dicts of the shuffled chips that `write_chips` wrote to `directory`."""
    worker_options = get_worker_options(worker_count)
    return DataLoader(_ChipDataset(directory), CHIP_BATCH_SIZE, shuffle=True, collate_fn=dict, **worker_options)


class _ChipDataset(Dataset):
    def __init__(self, directory):
        self._paths = sorted(directory.glob("*/*.tif"))

    def __len__(self):
        return len(self._paths)

    def __getitems__(self, indices):
        paths = [self._paths[index] for index in indices]
        images = None
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
            for batch_index, path in enumerate(paths):
                with rasterio.DatasetReader(path, driver=["GTiff"], GEOREF_SOURCES="NONE") as file:
                    if images is None:
                        images = torch.empty(len(paths), file.count, *file.shape)
                    images[batch_index] = torch.from_numpy(file.read())
        labels = [int(path.parent.name.removeprefix("class")) for path in paths]
        return {"image": images.sub_(_CENTER).mul_(_MULTIPLIER), "label": torch.tensor(labels)}


def _collate_images(workload, samples):
    band_count = len(workload.band_numbers)
    return normalize_tiles(workload, [sample["image"].numpy()[:band_count] for sample in samples])


def _collate_labeled_samples(samples):
    batch = torch.utils.data.default_collate([{"image": sample["image"], "mask": sample["mask"]} for sample in samples])
    batch["image"].sub_(_CENTER).mul_(_MULTIPLIER)
    return batch
