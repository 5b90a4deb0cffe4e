"""Reading batches of samples into NumPy arrays."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self, cast

from geoload.backends.layer_backend import LayerBackend
from geoload.batching.batch_plan import BatchPlan
from geoload.batching.channels import BandSelection, ChannelGroup, LayerBackends, select_channels
from geoload.batching.dates import select_dates
from geoload.batching.field_reader import BatchRequest, ReaderConverter
from geoload.batching.fields import FieldSpecs, PixelField, count_spec_bytes
from geoload.batching.kernel_loading import load_read_kernels
from geoload.batching.normalization.resolve import NormalizeArgument, load_if_json_path, resolve_normalization
from geoload.batching.readers import create_field_readers
from geoload.batching.readers.images import ImageReader
from geoload.errors import ArgumentError
from geoload.model.layer import MAX_TIME_STEP_COUNT
from geoload.model.normalization import Normalization, SourceDescription
from geoload.model.points import LabeledPoints
from geoload.model.scenes import Scenes
from geoload.model.splits import Split
from geoload.model.windows import Windows
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.formatting import format_suggestion
from geoload.utils.types import Array, Shape
from geoload.utils.validation import validate_int


class SampleReader:
    """Reads windows with one selection of layers, bands, dates and normalization. Many threads may use it at once.

    Args:
        scenes: The scenes that windows refer to.
        layers: The backend of each layer. The first supplies the key `image`.
        bands: The channels of `image`, as in `TileDataset`.
        normalize: The normalization, as in `TileDataset`.
        steps: The number of dates to select from each time series.
        layer_names: The layers to read besides the first. The default is all.
        scene_index: The only scene that will be read. A time series then keeps all its dates by default.
        training_split: The split that supplies the statistics. The default is the whole source.
        all_layers: The layers in the order of the config, if `layers` has another order.
        points: The points that requests refer to by their `point_indices`.

    Attributes:
        image_fields: The pixel fields of the images by key, starting with `image`.
        mask_fields: The pixel fields of the label layers by key, starting with `mask` and then sorted.
    """

    def __init__(
        self,
        scenes: Scenes,
        layers: LayerBackends,
        bands: BandSelection = None,
        normalize: NormalizeArgument = "zscore",
        steps: int | None = None,
        layer_names: Sequence[str] | None = None,
        scene_index: int | None = None,
        training_split: Split | None = None,
        all_layers: LayerBackends | None = None,
        points: LabeledPoints | None = None,
    ) -> None:
        self._scenes = scenes
        self._scene_index = scene_index
        self._step_count = None if steps is None else validate_int("steps", steps, 1, MAX_TIME_STEP_COUNT)
        self._first_backend = next(iter(layers.values()))
        extra_names = _select_extra_layers(layers, layer_names)
        image_names = [name for name in extra_names if layers[name].layer.kind == "image"]

        normalize = load_if_json_path(normalize)
        self._parameters = resolve_normalization(
            layers,
            normalize,
            bands,
            scenes.pixel_size,
            image_names,
            training_split,
            scene_index=scene_index,
            all_layers=all_layers,
        )
        class_names = _collect_class_names(scenes, {name: layers[name] for name in extra_names}, points)
        if class_names:
            self._parameters["classes"] = class_names
            if isinstance(normalize, Mapping):
                _check_class_indices(normalize.get("classes", {}), class_names)

        self._pixel_fields = self._create_pixel_fields(layers, extra_names, image_names)
        if self._step_count:
            self._record_step_count(self._step_count)
        self.image_fields = {key: self._pixel_fields[key] for key in ("image", *image_names)}
        mask_keys = sorted(set(extra_names) - set(image_names), key=lambda key: (key != "mask", key))
        self.mask_fields = {key: self._pixel_fields[key] for key in mask_keys}
        self._readers = create_field_readers(scenes, self._pixel_fields, list(layers)[1:], points)

    @cached_property
    def normalization(self) -> Normalization:
        """The normalization parameters in use, with a description of the data for comparing other data to it."""
        # The first batch does not need these modules.
        from geoload.batching.normalization.pixel_sizes import describe_pixel_sizes
        from geoload.batching.normalization.provenance import describe_source

        sources: dict[str, SourceDescription] = {}
        for key, field in self.image_fields.items():
            parameters = self._parameters if key == "image" else self._parameters["layers"][key]
            for group in field.channel_groups:
                layer = group.backend.layer
                source_key = "image" if group.backend is self._first_backend else layer.name
                sources[source_key] = sources.get(source_key, {}) | describe_source(layer, parameters)
        return cast(Normalization, {**self._parameters, **describe_pixel_sizes(self._scenes), "sources": sources})

    @property
    def backends(self) -> list[LayerBackend]:
        """The distinct backends that are read, starting with that of the first channel of `image`."""
        return list(dict.fromkeys(group.backend for group in self.channel_groups))

    @property
    def channel_groups(self) -> list[ChannelGroup]:
        """The channel groups of all images and masks."""
        return [group for field in self._pixel_fields.values() for group in field.channel_groups]

    @property
    def plane_count(self) -> int:
        """The number of (y, x) planes in one sample, over all its layers, dates and bands."""
        return sum(field.step_count * field.channel_count for field in self._pixel_fields.values())

    def get_specs(self, size: Shape) -> FieldSpecs:
        """Return the spec of each key of a sample of `size`. Raise `ArgumentError` if a layer's name is another key."""
        specs: FieldSpecs = {}
        for reader in self._readers:
            for key, spec in reader.get_specs(size).items():
                if key in specs:
                    raise ArgumentError(f"A sample has the key {key!r}, and a layer has that name. Rename the layer.")
                specs[key] = spec
        return specs

    def get_axes(self) -> dict[str, tuple[str, ...]]:
        """Return the axis names of each key of a sample."""
        return {key: spec.axes for key, spec in self.get_specs((1, 1)).items()}

    def count_sample_bytes(self, size: Shape) -> int:
        """Return the size of the arrays of one sample of `size`."""
        return count_spec_bytes(self.get_specs(size))

    def plan_batch(self, request: BatchRequest) -> BatchPlan:
        """Return the plan that reads the samples of `request` into arrays with the layout of `get_specs`."""
        first_reader, *extra_readers = self._readers
        image_reader = cast(ImageReader, first_reader)  # A device's reader may stand in for it.
        image_plan = image_reader.plan_read(request)
        extra_plans = [(reader, reader.plan_read(request)) for reader in extra_readers]
        return BatchPlan(request, image_reader, image_plan, extra_plans, self._scenes.ids)

    def read_batch(self, windows: Windows) -> dict[str, Array]:
        """Return the samples of `windows`, without augmentation, in new arrays with a leading axis of windows."""
        specs = self.get_specs(windows.size)
        batch = {key: allocate_pooled_array((len(windows), *spec.shape), spec.dtype) for key, spec in specs.items()}
        self.plan_batch(BatchRequest(windows)).read_into(slice(0, len(windows)), batch)
        return batch

    def map_readers(self, convert_reader: ReaderConverter) -> Self:
        """Return a copy in which `convert_reader` has replaced the reader of each key, as a device does."""
        converted = copy.copy(self)
        converted._readers = list(map(convert_reader, self._readers))
        return converted

    def prepare_for_training(self) -> None:
        """Raise for unlisted classes now and not during an epoch, and load the kernels that reading requires."""
        for key, field in self._pixel_fields.items():
            if key in self.mask_fields:
                field.backend.validate_labels()
        load_read_kernels(self.backends)

    def _create_pixel_fields(
        self, layers: LayerBackends, extra_names: Sequence[str], image_names: Sequence[str]
    ) -> dict[str, PixelField]:
        fields = {"image": self._create_pixel_field(layers, self._parameters)}
        for name in extra_names:
            single_layer = {name: layers[name]}
            if name in image_names:
                parameters = self._parameters["layers"][name]
            else:
                parameters = resolve_normalization(single_layer, "none", None, None)
            fields[name] = self._create_pixel_field(single_layer, parameters)
        return fields

    def _create_pixel_field(self, layers: LayerBackends, parameters: Normalization) -> PixelField:
        groups = select_channels(layers, parameters["bands"])
        stacked_layers = [group.backend.layer for group in groups]
        dates = select_dates(stacked_layers, self._scenes, self._step_count, self._scene_index)
        return PixelField(groups, parameters, dates)

    def _record_step_count(self, step_count: int) -> None:
        """Save `steps` with the normalization, for `predict`. Raise `ArgumentError` if no field is a time series."""
        if not any(field.dates for field in self._pixel_fields.values()):
            raise ArgumentError(
                "steps is for a time series, and no layer in use has {time} in its template. Omit `steps`."
            )
        if self._pixel_fields["image"].dates:
            self._parameters["steps"] = step_count


def _select_extra_layers(layers: LayerBackends, layer_names: Sequence[str] | None) -> list[str]:
    """Return the names of the requested layers after the first, in the order of `layers`."""
    extra_names = list(layers)[1:]
    if layer_names is None:
        return extra_names
    if isinstance(layer_names, str):
        raise ArgumentError(f"layers is {layer_names!r}. Pass a list of names, as in [{layer_names!r}].")
    for name in layer_names:
        if name not in layers and name != "image":
            raise ArgumentError(f"There is no layer {name!r}. {format_suggestion(name, layers)}")
    return [name for name in extra_names if name in layer_names]


def _collect_class_names(
    scenes: Scenes, extra_layers: LayerBackends, points: LabeledPoints | None
) -> dict[str, list[str]]:
    """Return the class names of each sample key that has any."""
    class_names = {name: backend.layer.classes for name, backend in extra_layers.items()}
    labels = points.labels if points and points.labels else scenes.labels
    if labels:
        class_names["label"] = labels.classes
    return {key: names for key, names in class_names.items() if names}


def _check_class_indices(saved_classes: Mapping[str, list[str]], current_classes: Mapping[str, list[str]]) -> None:
    """Raise `ArgumentError` if a class has another index than the saved one, as happens when data lacks a class."""
    for key in saved_classes.keys() & current_classes.keys():
        saved_index_by_name = {name: index for index, name in enumerate(saved_classes[key])}
        for index, name in enumerate(current_classes[key]):
            saved_index = saved_index_by_name.get(name, index)
            if saved_index != index:
                raise ArgumentError(
                    f"In {key!r}, the class {name!r} is number {index} here and {saved_index} in the data that "
                    f"normalize comes from. Set `classes: [{', '.join(saved_classes[key])}]` in both configs."
                )
