"""A `DataLoader` of labeled random crops of memory-mapped scenes, whose samples a peer writes into the batch."""

import math
import mmap
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from benchmarks.harness.workload import TILE_SIZE
from benchmarks.peers.collation import get_worker_options

_EPOCH_SAMPLE_COUNT = 1 << 20  # No round includes the start of an epoch, at which workers would idle.


class SampleWriter:
    """The scenes of a workload. A subclass defines `write_random_sample(image, mask)`, which fills two tensors."""

    image_dtype = torch.float32
    mask_dtype = torch.int64

    def __init__(self, workload):
        self.workload = workload

    @cached_property
    def scenes(self):
        """The (band, y, x) array of each scene. Each process maps the files on its first read."""
        return self.map_arrays(self.workload.get_scene_npy_path)

    @cached_property
    def masks(self):
        return self.map_arrays(self.workload.get_mask_npy_path)

    def map_arrays(self, get_path):
        """Return the array in the file `get_path(scene_index)` for each scene, with every page already mapped."""
        scene_indices = range(len(self.workload.scene_paths))
        arrays = [np.asarray(np.load(get_path(index), mmap_mode="c")) for index in scene_indices]
        for array in arrays:  # Otherwise each worker's page faults would continue long after the warm-up.
            array.reshape(-1)[:: mmap.PAGESIZE // array.itemsize].max()
        return arrays


class RawCropWriter(SampleWriter):
    """Copies crops in their stored dtypes, for a consumer that normalizes them on the device."""

    image_dtype = torch.uint16
    mask_dtype = torch.uint8

    def write_random_sample(self, image, mask):
        ((scene_index, row, column),) = self.workload.sample_crop_locations(1)
        box = np.s_[..., row : row + TILE_SIZE, column : column + TILE_SIZE]
        image.numpy()[...] = self.scenes[scene_index][box]
        mask.numpy()[...] = self.masks[scene_index][box]


def create_crop_loader(writer, worker_count, thread_count, pin_memory=False):
    """Return a loader of dicts with `image` and `mask`. `thread_count` threads divide the samples of each batch."""
    return DataLoader(
        _LabeledCropDataset(writer, thread_count, pin_memory),
        writer.workload.batch_size,
        collate_fn=dict,
        pin_memory=pin_memory,
        multiprocessing_context="fork" if worker_count else None,
        **get_worker_options(worker_count),
    )


class _LabeledCropDataset(Dataset):
    def __init__(self, writer, thread_count, pin_memory):
        self._writer = writer
        self._pin_memory = pin_memory
        self._map_samples = ThreadPoolExecutor(thread_count).map if thread_count > 1 else map

    def __len__(self):
        return _EPOCH_SAMPLE_COUNT

    def __getitems__(self, indices):
        images = self._allocate_tensor((len(indices), *self._writer.workload.sample_shape), self._writer.image_dtype)
        masks = self._allocate_tensor((len(indices), TILE_SIZE, TILE_SIZE), self._writer.mask_dtype)
        list(self._map_samples(self._writer.write_random_sample, images, masks))
        return {"image": images, "mask": masks}

    def _allocate_tensor(self, shape, dtype):
        """Return a tensor that is not copied again: a worker's is in shared memory, as in `default_collate`."""
        if get_worker_info() is None:
            return torch.empty(shape, dtype=dtype, pin_memory=self._pin_memory)
        storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)
        return torch.empty(0, dtype=dtype).set_(storage).view(shape)
