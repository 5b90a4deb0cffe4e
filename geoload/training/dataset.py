"""The map-style dataset."""

import copy
import operator
from collections.abc import Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from torch.utils.data import Dataset, TensorDataset

from geoload.batching.channels import BandSelection
from geoload.batching.normalization.resolve import NormalizeArgument
from geoload.batching.sample_reader import SampleReader
from geoload.errors import ArgumentError
from geoload.kernels.random_bits import generate_random_bits
from geoload.model.normalization import Normalization
from geoload.model.windows import validate_window_shape
from geoload.sampling.augmenter import Augmentation, Augmenter, validate_augmentation
from geoload.sampling.domain import SamplingDomain
from geoload.sampling.samplers import GridTiles, Sampler
from geoload.tileset.opening import Source, open
from geoload.training.batches import Batch, allocate_batch, fill_batch, unbind_batch
from geoload.training.epochs import DatasetEpochs
from geoload.training.mapped_pickle import MappedPickle
from geoload.training.memory_check import check_memory, compute_sample_bytes
from geoload.training.padding_warning import warn_about_padding
from geoload.training.pipeline import Transform, TransformPipeline
from geoload.training.split_selection import select_splits
from geoload.training.tile_batch_source import TileBatchSource
from geoload.utils.interrupts import install_interrupt_hook
from geoload.utils.types import Shape
from geoload.utils.validation import validate_int

_MAX_SEED = 2**64 - 1
_MAX_VIEW_COUNT = 256
# The size of these grows with the number of scenes.
_INDEX_ATTRIBUTES = ("tileset", "_reader", "_domain", "_bound_sampler", "_augmenter")


class TileDataset(Dataset[Batch]):
    """Windows of a source as samples, for the stock `DataLoader` or for the faster `TileStream`.

    A sample is a dict of tensors with these keys. A time series adds a leading axis of dates, T, to its pixels.

        image        float32 (C,H,W)  Normalized and always finite. A missing value is 0.
        valid        bool (H,W)       True where at least one selected band of `image` has data.
        mask         int64 (H,W)      Class indices, and -100 where unlabeled or invalid. For a layer of
                                      `kind: values` it is float32, with NaN there. Only if the source has a mask.
        NAME                          Any additional image or label layer, like `image` or `mask`.
        NAME_valid   bool (H,W)       The validity of the additional image layer NAME.
        label        int64 ()         The label of the scene or point, if any. It is float32 (K,) for several
                                      classes, and float32 () for regression.
        point_index  int64 ()         With `PointCrops`, the point's row in its file.
        time         float64 (T,)     POSIX seconds, for the first time series. Any other has `NAME_time`.
        scene        int64 ()         An index into `tileset.scenes`.
        origin       int64 (2,)       The row and column of the window in its scene, before augmentation.
        transform    float64 (6,)     The affine from the delivered pixels to the ground, in rasterio's order.

    Labels require a config, which is a YAML file that pairs the files of each scene. `geoload init DIRECTORY` writes
    one. In this `data.yaml`, paths are relative to the config, and the mask values 0 and 1 are land and water:

        layers:
          image: {files: "images/{scene}.tif"}
          mask: {files: "masks/{scene}.tif", classes: [land, water]}

    A model's input channels are `normalization["bands"]`. The class names of `mask` are
    `tileset.layers["mask"].classes`, and those of `label` are `tileset.classes`.

    Random crops, augmentation and transforms use torch's generator until `set_epoch` is called. After that, and always
    in a `TileStream`, a sample depends only on `seed`, the epoch and its index.

    Args:
        source: A raster, a directory, a glob or template, a config, a store, the URL of a service, or a `TileSet`.
        size: The side of a window in pixels, or (height, width). The default is the scenes' size if all share one of
            at most 512 px, and otherwise 256.
        split: The name of the split to sample, such as "train". Statistics then come from the training split. The
            default is the entire source.
        bands: The channels of `image`, by name and in order. "radar.VV" stacks another layer's band, and None is a
            channel of zeros. The default is all bands of the first layer.
        steps: The number of evenly spaced dates to take from a time series. A shorter series is padded at its end,
            with `valid` False and `time` NaN. Without it, all series must have the same length.
        layers: The names of the additional layers to read, including labels. The default is all.
        normalize: "zscore", "minmax" or "percentile", which use the source's statistics; "none" for physical units;
            "raw" for the stored values; a dict such as `{"mean": {"B02": 0.1}, "std": {"B02": 0.05}}` or another
            dataset's `normalization`; or the path of a JSON file that holds such a dict.
        sampler: `GridTiles` (the default), `RandomCrops`, `BalancedCrops` or `PointCrops`.
        augment: "flips" for random flips; "d4" to add quarter turns, which requires a square `size`; or a
            `RandomAffine` for zoom and rotation.
        views: The number of views of each window, up to 256. Every key then has a leading axis of views, and each view
            is augmented and transformed separately. By default there is no such axis.
        transform: A function of a sample, a torchvision v2 transform, or a list of those.
        seed: The seed of the order, crops, augmentation and transforms.

    Attributes:
        tileset: The opened source.
        size: The (height, width) of a window.

    Raises:
        ArgumentError: If an argument is invalid, or does not fit the data.
        ConfigError: If the config is invalid, or leaves an ambiguity of the files unresolved.
        SourceError: If a file, store or service cannot be read.
        LayoutError: If time series differ in length without `steps`, or stacked layers have different dates.

    Example:
        >>> train = geoload.TileDataset("imagery/", size=256, split="train", sampler=geoload.RandomCrops(10_000))
        >>> val = geoload.TileDataset("imagery/", size=256, split="val", normalize=train.normalization)
        >>> for batch in torch.utils.data.DataLoader(train, batch_size=32, num_workers=4):
        ...     scores = model(batch["image"])
    """

    def __init__(
        self,
        source: Source,
        *,
        size: int | Shape | None = None,
        split: str | None = None,
        bands: BandSelection = None,
        steps: int | None = None,
        layers: Sequence[str] | None = None,
        normalize: NormalizeArgument = "zscore",
        sampler: Sampler | None = None,
        augment: Augmentation = None,
        views: int | None = None,
        transform: Transform | Sequence[Transform] | None = None,
        seed: int = 0,
    ) -> None:
        """Open the source, validate the arguments, and compute any statistics that `normalize` requires."""
        install_interrupt_hook()
        self.sampler = _validate_sampler(sampler)
        self.seed = validate_int("seed", seed, 0, _MAX_SEED)
        self.tileset = open(source)
        self.split = split
        scenes = self.tileset.scenes
        self.size = scenes.default_size if size is None else validate_window_shape("size", size)
        validate_augmentation(augment, self.size)
        view_count = None if views is None else validate_int("views", views, 1, _MAX_VIEW_COUNT)

        sampled_split, training_split = select_splits(self.tileset, split, normalize, layers)
        warn_about_padding(self.size, scenes, sampled_split)
        points = self.sampler.read_points(scenes)
        self._reader = SampleReader(
            scenes, self.tileset.backends, bands, normalize, steps, layers, training_split=training_split, points=points
        )
        self._reader.prepare_for_training()
        self._domain = SamplingDomain(scenes, sampled_split, self.size, self._reader, points)
        self._augmenter = Augmenter(augment, view_count, self._domain)
        self._bound_sampler = self.sampler.bind_domain(self._domain)
        self._pipeline = None
        if transform is not None:
            self._pipeline = TransformPipeline(
                transform, self._reader.image_fields, self._reader.mask_fields, scenes.ids
            )
        self._epochs = DatasetEpochs()
        self._specs = self.batch_source.get_specs()
        self._sample_bytes = compute_sample_bytes(self._specs)
        self._mapped_index: MappedPickle | None = None
        generate_random_bits(np.arange(1), np.arange(1))  # This loads the kernel, so that forked workers inherit it.

    @property
    def augment(self) -> Augmentation:
        """The augmentation. Assigning another one changes the later epochs of streams, and not of running workers."""
        return self._augmenter.augment

    @augment.setter
    def augment(self, augment: Augmentation) -> None:
        validate_augmentation(augment, self.size)
        self._augmenter = Augmenter(augment, self.views, self._domain)
        self._mapped_index = None

    @property
    def views(self) -> int | None:
        """The length of a sample's axis of views, or None if it has none."""
        return self._augmenter.view_count

    @property
    def normalization(self) -> Normalization:
        """The bands and parameters in use, as JSON values. Pass it as `normalize=` to normalize other data alike."""
        return copy.deepcopy(self._reader.normalization)

    @property
    def batch_source(self) -> TileBatchSource:
        """The `BatchSource` through which a `TileStream` reads this dataset. It is for geoload's internal use."""
        return TileBatchSource(
            tileset=self.tileset,
            split=self.split,
            size=self.size,
            sampler=self.sampler,
            augmenter=self._augmenter,
            seed=self.seed,
            sample_count=len(self),
            reader=self._reader,
            bound_sampler=self._bound_sampler,
            pipeline=self._pipeline,
            epochs=self._epochs,
        )

    def set_epoch(self, epoch: int) -> None:
        """Make each sample depend only on `seed`, this epoch and its index, in persistent workers too.

        Args:
            epoch: A non-negative integer. A `TileStream` that is created afterwards starts at this epoch.
        """
        self._epochs.set_epoch(validate_int("epoch", epoch, 0))

    def to_tensor_dataset(self, *keys: str) -> TensorDataset:
        """Read all samples into memory.

        Args:
            *keys: The keys of a sample to keep. The default is "image".

        Returns:
            A `TensorDataset` with one tensor for each of `keys`, in that order.

        Raises:
            ArgumentError: If a sample has no such key, the tensors exceed the memory limit, or a subclass overrides
                `__getitem__`.
        """
        from geoload.training.tensor_dataset import read_all_samples, stack_samples  # A stream does not need these.

        reject_overridden_getitem(self, "to_tensor_dataset")
        keys = keys or ("image",)
        if self._pipeline:
            return stack_samples([self[index] for index in range(len(self))], keys)
        return read_all_samples(self.batch_source, keys)

    def __len__(self) -> int:
        """Return the number of samples in an epoch."""
        return len(self._bound_sampler)

    def __getitem__(self, index: int) -> Batch:
        """Return the sample at `index`, which may be negative, as a dict of tensors."""
        (sample,) = self._read_samples([index], use_shared_memory=False)
        return sample if self._pipeline else dict(sample)

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Return the samples at `indices`, read as one batch. A `DataLoader` calls this."""
        check_memory(len(indices), self._sample_bytes, "A batch", "Reduce `batch_size` or `size`.")
        if _overrides_getitem(self):
            return [self[index] for index in indices]
        return self._read_samples(indices, use_shared_memory=True)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle. Spawned processes share one memory map of the index of scenes and tiles."""
        state = vars(self) | {"_mapped_index": None}
        if get_spawning_popen() is not None:
            index = {name: state.pop(name) for name in _INDEX_ATTRIBUTES}
            if self._mapped_index is None:
                self._mapped_index = MappedPickle(index)
            state["_index"] = self._mapped_index
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the result of `__getstate__`."""
        vars(self).update(state.pop("_index", {}), **state)
        if self._pipeline:
            self._pipeline.scene_ids = self.tileset.scenes.ids

    def _read_samples(self, indices: Sequence[int], use_shared_memory: bool) -> list[Batch]:
        source = self.batch_source
        sample_count = source.sample_count
        sample_indices = np.array([operator.index(index) for index in indices], np.int64)
        invalid_indices = sample_indices[(sample_indices < -sample_count) | (sample_indices >= sample_count)]
        if len(invalid_indices):
            raise IndexError(f"Index {invalid_indices[0]} is outside a dataset of {sample_count:,} samples.")
        sample_indices %= sample_count

        batch = allocate_batch(self._specs, len(sample_indices), use_shared_memory=use_shared_memory)
        epoch = self._epochs.get_epoch()
        fill_batch(batch, source.plan_with_keys(sample_indices, source.get_random_keys(len(sample_indices), epoch)))
        if self._pipeline:
            return source.transform_samples(batch, sample_indices, epoch)
        return unbind_batch(batch)


def reject_overridden_getitem(dataset: object, consumer: str) -> None:
    """Check a dataset for a `consumer` that reads it through its batch source.

    Raises:
        ArgumentError: If `dataset` overrides `TileDataset.__getitem__`, which `consumer` would bypass.
    """
    if isinstance(dataset, TileDataset) and _overrides_getitem(dataset):
        raise ArgumentError(
            f"{type(dataset).__name__} overrides `__getitem__`, which {consumer} would not call. "
            "Use it in a `DataLoader`, or apply that step to each batch."
        )


def _overrides_getitem(dataset: TileDataset) -> bool:
    return type(dataset).__getitem__ is not TileDataset.__getitem__


def _validate_sampler(sampler: object) -> Sampler:
    if sampler is None:
        return GridTiles()
    if not isinstance(sampler, Sampler):
        raise ArgumentError(f"sampler is {sampler!r}. Pass `geoload.GridTiles()` or `geoload.RandomCrops(length)`.")
    return sampler
