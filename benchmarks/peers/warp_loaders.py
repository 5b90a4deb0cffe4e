"""Peers that zoom and rotate labeled crops as `RandomAffine` does: torchvision v2 and OpenCV."""

import math
import random
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.harness.workload import TILE_SIZE
from benchmarks.peers.labeled_crops import SampleWriter, create_crop_loader

OPENCV_GROUP_SIZE = 4  # `warpAffine` has vectorized code for up to this many interleaved channels.


class Warp(NamedTuple):
    """The geometry of one sample. Its center is the top left corner of the source pixel (`row`, `column`)."""

    scale: float
    degrees: float  # Positive angles rotate the image counterclockwise.
    row: int = 0
    column: int = 0

    @property
    def source_side(self):
        """The side of the square of source pixels that the sample reads. With a rotation, it is even."""
        if not self.degrees:
            return round(TILE_SIZE / self.scale)
        angle = math.radians(self.degrees)
        side = TILE_SIZE * (abs(math.cos(angle)) + abs(math.sin(angle))) / self.scale
        return 2 * math.ceil(side / 2) + 2

    def crop_source(self, pixels, side):
        """Return the view of (..., y, x) `pixels` with `side` rows and columns about the center."""
        top = self.row - side // 2
        left = self.column - side // 2
        return pixels[..., top : top + side, left : left + side]


def draw_warp(augmentation):
    """Return a `Warp` without a center, from the distribution of the `RandomAffine`."""
    scale = math.exp(random.uniform(*map(math.log, augmentation.scale)))
    return Warp(scale, random.uniform(-augmentation.degrees, augmentation.degrees))


def compute_max_source_side(augmentation):
    """Return the largest `source_side` that `draw_warp` can give."""
    return Warp(min(augmentation.scale), min(augmentation.degrees, 45)).source_side


def write_interleaved_scenes(workload, group_size):
    """Write each scene as (group, y, x, channel), with `group_size` bands in a group."""
    for scene_index in range(len(workload.scene_paths)):
        pixels = np.load(workload.get_scene_npy_path(scene_index), mmap_mode="r")
        groups = pixels.reshape(-1, group_size, *pixels.shape[1:]).transpose(0, 2, 3, 1)
        np.save(_get_interleaved_path(workload, group_size, scene_index), np.ascontiguousarray(groups))


def _get_interleaved_path(workload, group_size, scene_index):
    return workload.directory / f"scene{scene_index}-groups-of-{group_size}.npy"


class WarpLoader:
    """The image batches of a `WarpWriter`. With `thread_count=1` and no workers, the library uses its own threads."""

    def __init__(self, workload, writer_class, augmentation, group_size, worker_count, thread_count):
        writer = writer_class(workload, augmentation, group_size)
        if worker_count or thread_count > 1:
            writer.disable_library_threads()
        self._data_loader = create_crop_loader(writer, worker_count, thread_count)

    def __iter__(self):
        return (batch["image"] for batch in self._data_loader)


class WarpWriter(SampleWriter):
    """Writes warped, normalized samples from scenes that interleave `group_size` bands.

    A subclass defines `write_sample(scene_index, warp, image, mask)` and `disable_library_threads()`.
    """

    def __init__(self, workload, augmentation, group_size):
        super().__init__(workload)
        self._augmentation = augmentation
        self.group_size = group_size
        center, self.multiplier = workload.center_and_multiplier
        self.addend = -center * self.multiplier

    @cached_property
    def band_groups(self):
        """The (group, y, x, channel) array of each scene."""
        if self.group_size == 1:
            return [pixels[..., None] for pixels in self.scenes]
        return self.map_arrays(partial(_get_interleaved_path, self.workload, self.group_size))

    def write_random_sample(self, image, mask):
        """Write a sample whose source lies inside its scene, so that no peer pads."""
        warp = draw_warp(self._augmentation)
        scene_index = random.randrange(len(self.workload.scene_shapes))
        margin = max(warp.source_side, TILE_SIZE) // 2 + 1
        row, column = (random.randint(margin, side - margin) for side in self.workload.scene_shapes[scene_index])
        self.write_sample(scene_index, warp._replace(row=row, column=column), image, mask)


class TorchvisionWriter(WarpWriter):
    """Warps with torchvision v2. `group_size` is 1, or the number of bands for channels-last sources."""

    def disable_library_threads(self):
        torch.set_num_threads(1)

    def write_sample(self, scene_index, warp, image, mask):
        groups = torch.from_numpy(self.band_groups[scene_index])
        pixels = groups[..., 0] if self.group_size == 1 else groups[0].permute(2, 0, 1)
        warped_pixels = warp_with_torchvision(pixels, warp, is_label=False)
        torch.addcmul(torch.from_numpy(self.addend), warped_pixels, torch.from_numpy(self.multiplier), out=image)
        mask.copy_(warp_with_torchvision(torch.from_numpy(self.masks[scene_index])[None], warp, is_label=True)[0])


def warp_with_torchvision(pixels, warp, is_label):
    """Return the sample of the (channel, y, x) tensor `pixels`: nearest for labels, or else antialiased bilinear.

    `affine` does not antialias, so a rotated sample that zooms out is resized first. Its output has the size of its
    input, which must therefore have at least the size of a sample.
    """
    from torchvision.transforms.v2 import InterpolationMode, functional

    resize_mode = InterpolationMode.NEAREST_EXACT if is_label else InterpolationMode.BILINEAR
    affine_mode = InterpolationMode.NEAREST if is_label else InterpolationMode.BILINEAR
    side = max(warp.source_side, TILE_SIZE) if warp.degrees else warp.source_side
    box = warp.crop_source(pixels, side)
    if not is_label:
        box = box.float()
    if not warp.degrees:
        return functional.resize(box, [TILE_SIZE, TILE_SIZE], resize_mode, antialias=warp.scale < 1)
    remaining_scale = warp.scale
    if warp.scale < 1:
        resized_side = 2 * math.ceil(side * warp.scale / 2)
        box = functional.resize(box, [resized_side, resized_side], resize_mode, antialias=True)
        remaining_scale *= side / resized_side
    box = functional.affine(box, -warp.degrees, [0, 0], remaining_scale, [0, 0], affine_mode)
    return functional.center_crop(box, [TILE_SIZE, TILE_SIZE])


def transform_with_torchvision(augmentation, sample):
    """Return a sample that is warped about its center. It is a `transform` for windows of the largest source side."""
    center = sample["image"].shape[-1] // 2
    warp = draw_warp(augmentation)._replace(row=center, column=center)
    warped_sample = {"image": warp_with_torchvision(sample["image"], warp, is_label=False)}
    for key in ("mask", "valid"):
        warped_sample[key] = warp_with_torchvision(sample[key][None], warp, is_label=True)[0]
    return warped_sample


class OpenCvWriter(WarpWriter):
    """Warps uint16 values with `warpAffine`, which reads only the pixels that it needs, and does not antialias."""

    def disable_library_threads(self):
        import cv2

        cv2.setNumThreads(1)

    def write_sample(self, scene_index, warp, image, mask):
        import cv2

        size = (TILE_SIZE, TILE_SIZE)
        center = (warp.column - 0.5, warp.row - 0.5)  # OpenCV's integer coordinates are the centers of pixels.
        matrix = cv2.getRotationMatrix2D(center, warp.degrees, warp.scale)
        matrix[:, 2] += (TILE_SIZE - 1) / 2 - np.array(center)
        outputs = image.numpy()
        for group_index, group in enumerate(self.band_groups[scene_index]):
            warped_group = cv2.warpAffine(group, matrix, size, flags=cv2.INTER_LINEAR)
            planes = [warped_group] if self.group_size == 1 else cv2.split(warped_group)
            for band_index, plane in enumerate(planes, group_index * self.group_size):
                # This call casts, multiplies and adds in one pass.
                multiplier = self.multiplier[band_index].item()
                cv2.addWeighted(
                    plane, multiplier, plane, 0, self.addend[band_index].item(), outputs[band_index], cv2.CV_32F
                )
        mask.numpy()[...] = cv2.warpAffine(self.masks[scene_index], matrix, size, flags=cv2.INTER_NEAREST)
