"""`TileSet`: an opened dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.channels import BandSelection
from geoload.batching.normalization.resolve import NormalizeArgument
from geoload.batching.sample_reader import SampleReader
from geoload.errors import ArgumentError
from geoload.model.layer import Layer
from geoload.model.scenes import Scenes
from geoload.model.splits import Splits
from geoload.model.stats import Stats
from geoload.model.windows import Windows, validate_window_shape
from geoload.tileset.held_out_statistics import reject_held_out_statistics
from geoload.tileset.split_details import SplitDetails, describe_split_details
from geoload.tileset.versions import Versions
from geoload.utils.formatting import format_count, format_suggestion
from geoload.utils.progress import ProgressCallback, no_progress
from geoload.utils.types import Array
from geoload.utils.validation import validate_int

if TYPE_CHECKING:
    from geoload.model.dataset_description import Description
    from geoload.model.layer_description import LayerDescription

MAX_COORDINATE = 2**31


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TileSet:
    """An opened dataset: its scenes, layers and splits. `geoload.open` creates one.

    `read` returns any window as NumPy arrays. Pass a `TileSet` to `TileDataset` to train on it. It is thread-safe and
    picklable.

    Attributes:
        name: The config's `name`, or else the name of the file or directory.
        version: A string that changes when a file, a sidecar or a setting does. A packed store and a service have the
            version of their source.
        scenes: The sequence of scenes. Each has an `id`, and a `grid` with `crs`, `transform`, `height`, `width` and
            `control_points`.
        notes: Choices that were made for the user, such as how an alpha band is read.
        declares_splits: Whether the source defines its splits. Otherwise `splits` has the default fractions.
        backends: Internal. The backend of each layer, by layer name.
        versions: Internal. Other identifiers of the data, for the service and for older checkpoints.
        split_loader: Internal. The function that computes or fetches `splits`.
        split_details: Internal. What is known about the splits besides their regions.
    """

    name: str
    version: str
    scenes: Scenes
    notes: list[str]
    declares_splits: bool
    backends: dict[str, LayerBackend]
    versions: Versions
    split_loader: Callable[[], Splits]
    split_details: SplitDetails

    def __post_init__(self) -> None:
        """Link each additional layer to the first one, whose validity masks its labels."""
        first_backend, *extra_backends = self.backends.values()
        for backend in extra_backends:
            backend.set_first_layer(first_backend)

    def __repr__(self) -> str:
        """Return the name, the number of scenes and the layers."""
        return f"<TileSet {self.name!r}: {format_count(len(self.scenes), 'scene')}, {list(self.layers.values())}>"

    @property
    def layers(self) -> dict[str, Layer]:
        """The layers by name. Each has `kind`, `bands`, `classes`, `dtype`, and (frame, band) `scale` and `offset`."""
        return {name: backend.layer for name, backend in self.backends.items()}

    @property
    def classes(self) -> list[str] | None:
        """The class names of the scenes' `label`, or None if it has none."""
        return self.scenes.labels.classes if self.scenes.labels else None

    @cached_property
    def splits(self) -> Splits:
        """The splits, which are computed on first use. `splits.names` lists them."""
        return self.split_loader()

    def stats(self, layer: str = "image", split: str | None = None) -> Stats:
        """Return the statistics of a layer's valid pixels, in physical units.

        They are computed once and cached. Those of a large layer use a sample, unless its config has `stats: exact`.

        Args:
            layer: The name of a layer. "image" is also the name of the first layer.
            split: The name of a split, or None for all scenes.

        Returns:
            The arrays `mean`, `std`, `min`, `max` and `count`, each with one value for each band.

        Raises:
            ArgumentError: There is no such layer or split, or `split` is set for a store of normalized values.
            ConfigError: The layer has a fill value that neither a tag nor the config declares.
            SourceError: A file, a store or a service cannot be read.
        """
        backend = self.get_backend(layer)
        if split is None:
            return backend.get_stats()
        return backend.get_stats(split=self.splits.named(split))

    def read(
        self,
        scene_id: str,
        row: int,
        col: int,
        height: int,
        width: int,
        normalize: NormalizeArgument = "zscore",
        *,
        bands: BandSelection = None,
        steps: int | None = None,
        layers: Sequence[str] | None = None,
    ) -> dict[str, Array]:
        """Read one window of a scene as a sample. It may overhang the scene, and is invalid there.

        Args:
            scene_id: The `id` of one of `scenes`.
            row: The scene's row at the top of the window. It may be negative.
            col: The scene's column at the left of the window. It may be negative.
            height: The height of the window in pixels.
            width: The width of the window in pixels.
            normalize: "zscore", "minmax", "percentile", "none" (physical units) or "raw" (stored values); a mapping
                with `mean` and `std` by band name; or the path of a saved normalization.
            bands: The channels of `image` by band name, in order. "radar.VV" is a band of another layer, and None is a
                channel of zeros. The default is every band of the first layer.
            steps: The number of evenly spaced dates to read of a time series. The default is all dates of the scene.
            layers: The additional layers to read, labels included. The default is all.

        Returns:
            A dict of NumPy arrays. `image` is float32 (C, H, W), with 0 for a missing value. `valid` is bool (H, W),
            and True where any selected band has data. A time series adds a leading axis of dates to both, and `time`.
            `scene`, `origin` and `transform` locate the window. Additional layers have their own keys.

        Raises:
            ArgumentError: An argument is invalid, or names a scene, band or layer that does not exist.
            ConfigError: A layer has a fill value or a class that the config does not declare.
            SourceError: A file, a store or a service cannot be read.
            StorageError: The cache cannot be written.
        """
        top = validate_int("row", row, -MAX_COORDINATE, MAX_COORDINATE)
        left = validate_int("col", col, -MAX_COORDINATE, MAX_COORDINATE)
        scene_index = self.scenes.get_index(scene_id)
        size = validate_window_shape("height or width", (height, width))
        reject_held_out_statistics(self.split_details, self.backends, normalize, layers)
        reader = SampleReader(self.scenes, self.backends, bands, normalize, steps, layers, scene_index)
        batch = reader.read_batch(Windows(np.array([[scene_index, top, left]]), size))
        return {key: array[0, ...] for key, array in batch.items()}

    def get_backend(self, layer: str = "image") -> LayerBackend:
        """Return the backend of a layer. This is internal.

        Args:
            layer: The name of a layer. "image" is also the name of the first layer, as in a sample.

        Returns:
            The layer's backend.

        Raises:
            ArgumentError: There is no such layer.
        """
        if layer in self.backends:
            return self.backends[layer]
        if layer != "image":
            raise ArgumentError(f"{self.name}: has no layer {layer!r}. {format_suggestion(layer, self.backends)}")
        return next(iter(self.backends.values()))

    def describe_dataset(self, progress: ProgressCallback = no_progress) -> "Description":
        """Describe the dataset, which computes the statistics of every layer. This is internal.

        Args:
            progress: A function that is called with a stage's name, its completed count and its total count.

        Returns:
            The description that a store records and the service sends.
        """
        layer_descriptions = {
            name: backend.create_description(backend.get_stats(progress)) for name, backend in self.backends.items()
        }
        return self.create_description(layer_descriptions)

    def create_description(self, layers: dict[str, "LayerDescription"]) -> "Description":
        """Describe the dataset, given the descriptions of its layers. This is internal.

        Args:
            layers: The description of each layer, by layer name.

        Returns:
            The description that a store records and the service sends.
        """
        # The first batch does not need pydantic.
        from geoload.model.dataset_description import Description, LabelDescription

        labels = self.scenes.labels
        footprints = self.scenes.footprints
        return Description(
            name=self.name,
            version=self.version,
            scene_count=len(self.scenes),
            default_size=self.scenes.default_size,
            layers=layers,
            label=LabelDescription(kind=labels.kind, classes=labels.classes) if labels else None,
            footprints=None if footprints is None else footprints.tolist(),
            control_points=self.scenes.control_points,
            declares_splits=self.declares_splits,
            notes=self.notes,
            split_details=describe_split_details(self.split_details),
        )
