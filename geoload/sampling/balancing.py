"""The candidate generators of `BalancedCrops`."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics.class_locations import count_classes, get_cell_windows, read_classes
from geoload.backends.statistics.image_validity import convert_to_scene_windows
from geoload.errors import ArgumentError
from geoload.kernels.labels import find_class_pixels
from geoload.kernels.random_bits import generate_random_bits
from geoload.model.regions import Regions
from geoload.model.scenes import IGNORE_INDEX
from geoload.sampling.candidates import Candidates, generate_random_table, sample_around_pixel, sample_in_region
from geoload.sampling.domain import SamplingDomain
from geoload.sampling.window_filter import MAX_PIXELS_PER_READ
from geoload.utils.formatting import format_list, format_suggestion
from geoload.utils.types import Array, IntArray

type ClassSelection = Sequence[str | int] | None  # It holds class names or class ids. None selects all classes.

_PROBE_COUNT = 64
_MAX_LISTED_CLASSES = 20


class _ClassCounts(NamedTuple):
    """A table of how many pixels of a class each region holds. A class id is the value that a label has."""

    region_indices: IntArray
    class_ids: IntArray
    pixel_counts: IntArray

    def select_rows(self, rows: Array) -> Self:
        return type(self)(*(column[rows] for column in self))


class _WeightedSampler:
    """Selects a region for a class, with a probability in proportion to the region's pixels of that class."""

    def __init__(self, counts: _ClassCounts, class_id_by_name: dict[str, int]) -> None:
        self.class_names = list(class_id_by_name)
        self.class_ids = np.array(list(class_id_by_name.values()))
        counts = counts.select_rows(np.argsort(counts.class_ids, kind="stable"))
        self._region_indices = counts.region_indices
        # All pixels are numbered class by class. These offsets give the range of each table row and of each class.
        self._row_offsets = np.concatenate([[0], counts.pixel_counts.cumsum()])
        self._class_offsets = self._row_offsets[np.searchsorted(counts.class_ids, self.class_ids, side="left")]
        class_ends = self._row_offsets[np.searchsorted(counts.class_ids, self.class_ids, side="right")]
        self._class_totals = class_ends - self._class_offsets

    def sample_regions(self, class_indices: IntArray, random_bits: IntArray) -> tuple[IntArray, IntArray]:
        """Return a region index for each class index, and the rank of a pixel among the region's of that class."""
        positions = self._class_offsets[class_indices] + random_bits % self._class_totals[class_indices]
        rows = np.searchsorted(self._row_offsets, positions, side="right") - 1
        return self._region_indices[rows], positions - self._row_offsets[rows]


class PixelClassCandidates:
    """Generates candidates around a random pixel of a class in a mask. The constructor reads all labels once.

    `RandomWindows` rejects a pixel under missing imagery, which makes the samples uniform over the pixels that batches
    hold. That fails for a class that lies mostly or entirely under missing imagery, so such an obscured class is
    counted again, under valid imagery only.
    """

    def __init__(self, domain: SamplingDomain, mask_backend: LayerBackend, classes: ClassSelection) -> None:
        self._domain = domain
        self._mask_backend = mask_backend
        tile_shape = mask_backend.tiling.size
        self.label_pixel_count = math.prod(tile_shape)
        if domain.split:
            self._cells, region_indices = domain.regions.partition_into_cells(tile_shape)
        else:
            self._cells = Regions.from_occupied_cells(domain.scenes, tile_shape)
            region_indices = self._cells.scenes
        self._region_by_cell = domain.regions[region_indices]

        counts = _ClassCounts(*count_classes(mask_backend, self._cells).T)
        self._obscured_class_ids: IntArray = np.arange(0)
        self._sampler = _create_weighted_sampler(counts, mask_backend.layer.classes, classes, domain, "pixel")
        self.class_names = self._sampler.class_names
        self._obscured_class_ids = self._find_obscured_classes()
        if len(self._obscured_class_ids):
            counts = self._recount_obscured_classes(counts)
            self._sampler = _create_weighted_sampler(counts, mask_backend.layer.classes, classes, domain, "pixel")
            self.class_names = self._sampler.class_names

    def generate_candidates(self, class_indices: IntArray, random_keys: IntArray) -> Candidates:
        random_table = generate_random_table(random_keys, 3)
        cell_bits = random_table[:, 0]
        pixel_bits = random_table[:, 1:3]
        cell_indices, pixel_ranks = self._sampler.sample_regions(class_indices, cell_bits)
        tile_windows = get_cell_windows(self._mask_backend, self._cells[cell_indices])
        values, is_labeled = read_classes(self._mask_backend, tile_windows)
        class_ids = self._sampler.class_ids[class_indices]
        if len(self._obscured_class_ids):
            is_obscured = np.isin(class_ids, self._obscured_class_ids)
            if is_obscured.any():
                scene_windows = convert_to_scene_windows(self._mask_backend, tile_windows[is_obscured])
                is_labeled[is_obscured] &= self._domain.read_valid_mask(scene_windows)
        scene_pixels = tile_windows.origins + find_class_pixels(values, is_labeled, class_ids, pixel_ranks)
        return sample_around_pixel(self._domain, self._region_by_cell[cell_indices], scene_pixels, pixel_bits)

    def _find_obscured_classes(self) -> IntArray:
        """Return the ids of the classes whose first `_PROBE_COUNT` candidates all fall on missing imagery.

        These are the candidates that the constructor of `RandomWindows` starts with, so no other imagery is decoded.
        """
        obscured_indices = []
        class_count = len(self._sampler.class_ids)
        step = max(1, MAX_PIXELS_PER_READ // self.label_pixel_count)
        for start in range(0, class_count, step):
            pending_indices = np.arange(start, min(start + step, class_count))
            for attempt in range(_PROBE_COUNT):
                random_keys = generate_random_bits(pending_indices, np.full_like(pending_indices, attempt))
                windows, pixels = self.generate_candidates(pending_indices, random_keys)
                is_valid = self._domain.read_pixel_validity(windows, pixels)
                pending_indices = pending_indices[~is_valid]
                if not len(pending_indices):
                    break
            obscured_indices.append(pending_indices)
        return np.asarray(self._sampler.class_ids[np.concatenate(obscured_indices)])

    def _recount_obscured_classes(self, counts: _ClassCounts) -> _ClassCounts:
        """Return `counts` without the pixels of obscured classes that lie under missing imagery."""
        is_obscured = np.isin(counts.class_ids, self._obscured_class_ids)
        cell_indices = np.unique(counts.region_indices[is_obscured])
        table = count_classes(self._mask_backend, self._cells[cell_indices], self._domain.read_valid_mask)
        recounts = _ClassCounts(*table.T)
        recounts = recounts._replace(region_indices=cell_indices[recounts.region_indices])
        recounts = recounts.select_rows(np.isin(recounts.class_ids, self._obscured_class_ids))
        column_pairs = zip(counts.select_rows(~is_obscured), recounts, strict=True)
        return _ClassCounts(*(np.concatenate(pair) for pair in column_pairs))


class SceneLabelCandidates:
    """Generates candidates in a region whose scene has the label of a class, in proportion to the region's area."""

    label_pixel_count = 0

    def __init__(self, domain: SamplingDomain, classes: ClassSelection) -> None:
        labels = domain.scenes.labels
        if not labels or labels.kind == "regression":
            raise ArgumentError(
                "BalancedCrops needs a mask of classes, or scenes that are labeled with classes. Use RandomCrops."
            )
        self._domain = domain
        self._regions = domain.regions
        region_labels = labels.values[self._regions.scenes]
        if labels.kind == "multi":
            region_indices, class_ids = np.nonzero(region_labels)
        else:
            region_indices = np.flatnonzero(region_labels != IGNORE_INDEX)
            class_ids = region_labels[region_indices]
        counts = _ClassCounts(region_indices, class_ids, self._regions.areas[region_indices])
        self._sampler = _create_weighted_sampler(counts, labels.classes, classes, domain, "scene")
        self.class_names = self._sampler.class_names

    def generate_candidates(self, class_indices: IntArray, random_keys: IntArray) -> Candidates:
        random_table = generate_random_table(random_keys, 5)
        region_bits = random_table[:, 0]
        origin_bits = random_table[:, 1:3]
        pixel_bits = random_table[:, 3:5]
        region_indices, _ = self._sampler.sample_regions(class_indices, region_bits)
        return sample_in_region(self._domain, self._regions[region_indices], origin_bits, pixel_bits)


def _create_weighted_sampler(
    counts: _ClassCounts, class_names: list[str] | None, selection: ClassSelection, domain: SamplingDomain, unit: str
) -> _WeightedSampler:
    """Return a sampler of the selected classes. Raise `ArgumentError` if one is unknown, or `domain` lacks it.

    Without `class_names`, the classes are the ids that occur. `unit` names what holds a class, for the error message.
    """
    present_ids = np.unique(counts.class_ids).tolist()
    if class_names:
        id_by_name = {name: class_id for class_id, name in enumerate(class_names)}
    else:
        id_by_name = {str(class_id): class_id for class_id in present_ids}
    if isinstance(selection, str):
        selection = [selection]
    if selection:
        for item in selection:
            if item not in id_by_name and item not in id_by_name.values():
                raise ArgumentError(
                    f"BalancedCrops: {domain.description} has no class {item!r}. {format_suggestion(item, id_by_name)}"
                )
        id_by_name = {
            name: class_id for name, class_id in id_by_name.items() if name in selection or class_id in selection
        }

    absent_names = [name for name, class_id in id_by_name.items() if class_id not in present_ids]
    if absent_names or not id_by_name:
        present_names = [name for name in id_by_name if name not in absent_names]
        raise ArgumentError(
            f"BalancedCrops: {domain.description} has no {unit} of {format_list(absent_names or ['any class'])}. "
            f"Select the classes to sample with `classes={present_names[:_MAX_LISTED_CLASSES]}`."
        )
    return _WeightedSampler(counts, id_by_name)
