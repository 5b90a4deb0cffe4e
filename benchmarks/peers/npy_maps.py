"""Peers that read memory-mapped `.npy` files."""

from functools import partial

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness.workload import CROPS_PER_EPOCH, TILE_SIZE
from benchmarks.peers.collation import NormalizingLoader, get_worker_options, normalize_batch, normalize_tiles


class NpyCropDataset(Dataset):
    """Random crops of whole scenes, in raw values. Each process opens the scenes on its first read."""

    def __init__(self, workload):
        self._workload = workload
        self._scenes = None

    def __len__(self):
        return CROPS_PER_EPOCH

    def __getitems__(self, indices):
        if self._scenes is None:
            self._scenes = [self._open_scene(index) for index in range(len(self._workload.scene_paths))]
        return [
            self._scenes[scene_index][:, row : row + TILE_SIZE, column : column + TILE_SIZE]
            for scene_index, row, column in self._workload.sample_crop_locations(len(indices))
        ]

    def _open_scene(self, scene_index):
        return np.load(self._workload.get_scene_npy_path(scene_index), mmap_mode="c")


def create_npy_crop_loader(workload, **options):
    return NormalizingLoader(workload, partial(DataLoader, NpyCropDataset(workload)), **options)


class NpyTileLoader:
    """Shuffled samples that were cropped and saved in advance, with only the bands in use, and their labels."""

    def __init__(self, workload, worker_count, normalize_in_parent):
        self._workload = workload
        self._normalize_in_parent = normalize_in_parent
        dataset = _NpyTileDataset(workload, normalize_in_parent)
        worker_options = get_worker_options(worker_count)
        self._data_loader = DataLoader(dataset, workload.batch_size, shuffle=True, collate_fn=dict, **worker_options)

    def __iter__(self):
        for batch in self._data_loader:
            if "mask" in batch:
                batch["mask"] = batch["mask"].long()
            yield normalize_batch(self._workload, batch["image"]) if self._normalize_in_parent else batch["image"]


class _NpyTileDataset(Dataset):
    def __init__(self, workload, normalize_in_parent):
        self._workload = workload
        self._normalize_in_parent = normalize_in_parent
        self._tiles = np.load(workload.tiles_path, mmap_mode="c")
        self._masks = np.load(workload.masks_path, mmap_mode="c") if workload.masks_path.exists() else None

    def __len__(self):
        return len(self._tiles)

    def __getitems__(self, indices):
        if self._normalize_in_parent:
            batch = {"image": torch.from_numpy(self._tiles).index_select(0, torch.tensor(indices))}
        else:
            batch = {"image": normalize_tiles(self._workload, [np.asarray(self._tiles[index]) for index in indices])}
        if self._masks is not None:
            batch["mask"] = torch.from_numpy(self._masks[indices])
        return batch
