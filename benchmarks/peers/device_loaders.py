"""The peers and limits of the GPU case. Each yields, without end, dicts whose `image` has a row for each sample."""

import numpy as np
import torch

from benchmarks.harness.workload import TILE_SIZE
from benchmarks.peers.labeled_crops import RawCropWriter, create_crop_loader

_PINNED_BUFFER_COUNT = 8  # Together they exceed the CPU's caches.
_MAX_PENDING_BATCH_COUNT = 8


def iter_pinned_copies(workload, settings):
    """Copy the stored bytes of each batch from pinned memory to the device, and do nothing else."""
    shape = (_PINNED_BUFFER_COUNT, workload.batch_size, _count_stored_bytes(workload))
    buffers = torch.ones(shape, dtype=torch.uint8, pin_memory=settings.is_cuda)
    output = torch.empty_like(buffers[0], device=settings.device)
    while True:
        for buffer in buffers:
            yield {"image": output.copy_(buffer, non_blocking=True)}
        settings.synchronize()  # This bounds the queue of copies.


def iter_device_copies(workload, settings):
    """Copy within the device's memory, with as many bytes read and written in total as assembling a batch takes."""
    pixel_bytes = len(workload.band_numbers) * torch.float32.itemsize + torch.int64.itemsize + torch.bool.itemsize
    traffic_bytes = _count_stored_bytes(workload) + pixel_bytes * TILE_SIZE**2
    source = torch.ones(settings.large_batch_size, traffic_bytes // 2, dtype=torch.uint8, device=settings.device)
    output = torch.empty_like(source)
    while True:
        for _ in range(_MAX_PENDING_BATCH_COUNT):
            yield {"image": output.copy_(source)}
        settings.synchronize()


def _count_stored_bytes(workload):
    """Return the size of one sample's raw values and labels."""
    return (len(workload.band_numbers) * torch.uint16.itemsize + torch.uint8.itemsize) * TILE_SIZE**2


def iter_data_loader_batches(workload, settings, worker_count, thread_count):
    """Gather raw crops in a `DataLoader` with pinned memory, and convert them on the device."""
    normalize_images = _create_normalizer(workload, settings.device)
    while True:
        for batch in create_crop_loader(RawCropWriter(workload), worker_count, thread_count, settings.is_cuda):
            raw_images = batch["image"].to(settings.device, non_blocking=True)
            masks = batch["mask"].to(settings.device, non_blocking=True)
            yield {"image": normalize_images(raw_images), "mask": masks.long()}


def iter_kornia_batches(workload, settings, augmentation, use_module):
    """Gather raw tiles from the device's memory, normalize them, and warp them with Kornia.

    It uses the module `RandomAffine` if `use_module` is set, and otherwise the function `warp_affine`. Neither reads
    beyond a tile or antialiases, so both do less than geoload.
    """
    from kornia.augmentation import AugmentationSequential, RandomAffine

    writer = RawCropWriter(workload)
    # Not every indexing kernel supports uint16, so the values are gathered as int16.
    tiles = _upload_tiles(workload, [pixels.view(np.int16) for pixels in writer.scenes], settings.device)
    mask_tiles = _upload_tiles(workload, [mask[None] for mask in writer.masks], settings.device)
    normalize_images = _create_normalizer(workload, settings.device)
    module = AugmentationSequential(
        RandomAffine(augmentation.degrees, scale=augmentation.scale, p=1), data_keys=["input", "mask"]
    )
    while True:
        indices = torch.randint(len(tiles), (settings.large_batch_size,), device=settings.device)
        images = normalize_images(tiles[indices].view(torch.uint16))
        masks = mask_tiles[indices].float()
        images, masks = module(images, masks) if use_module else _warp_with_kornia(images, masks, augmentation)
        yield {"image": images, "mask": masks[:, 0].long()}


def _warp_with_kornia(images, masks, augmentation):
    from kornia.geometry.transform import get_rotation_matrix2d, warp_affine

    scales = images.new_empty(len(images), 1).uniform_(*np.log(augmentation.scale)).exp().expand(-1, 2)
    angles = images.new_empty(len(images)).uniform_(-augmentation.degrees, augmentation.degrees)
    matrices = get_rotation_matrix2d(torch.full_like(scales, (TILE_SIZE - 1) / 2), angles, scales)
    size = (TILE_SIZE, TILE_SIZE)
    return warp_affine(images, matrices, size), warp_affine(masks, matrices, size, mode="nearest")


def _upload_tiles(workload, scenes, device):
    """Return the full tiles of the (band, y, x) `scenes` as one tensor (tile, band, y, x) on `device`."""
    device_scenes = [torch.from_numpy(pixels).to(device) for pixels in scenes]
    return torch.stack(
        [
            device_scenes[scene_index][:, row : row + TILE_SIZE, column : column + TILE_SIZE]
            for scene_index, row, column in workload.list_tile_locations()
        ]
    )


def _create_normalizer(workload, device):
    """Return a function that converts raw images on `device` to normalized float32, in two passes."""
    center, multiplier = (torch.from_numpy(array).to(device) for array in workload.center_and_multiplier)
    addend = -center * multiplier

    def normalize_images(raw_images):
        images = raw_images.float()
        return torch.addcmul(addend, images, multiplier, out=images)

    return normalize_images
