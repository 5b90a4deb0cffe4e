"""The selection and reading of the samples in a preview."""

from dataclasses import dataclass

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.memory_cache import add_memory_cache
from geoload.batching.sample_reader import SampleReader
from geoload.kernels.random_bits import permute_indices
from geoload.model.scenes import Scenes
from geoload.model.tiling import Tiling
from geoload.model.windows import Windows
from geoload.rendering.colors import NODATA_COLOR
from geoload.rendering.display_bands import select_color_bands
from geoload.rendering.stretch import ContrastStretch
from geoload.tileset.tileset import TileSet
from geoload.utils.types import Array, IntArray

_MAX_DATE_COUNT = 4
_MAX_CANDIDATE_COUNT = 4  # For each sample. Each candidate costs a read of the files.
_MEMORY_CACHE_BYTES = 128 << 20  # For each layer. It holds the read groups under a dozen samples.
_GAMMA = 0.7


@dataclass(frozen=True)
class RenderedLayer:
    """The colors of one image layer in all samples."""

    name: str
    band_names: list[str]
    colors: Array  # (sample, date, y, x, channel)
    times: Array | None  # (sample, date), for a time series


@dataclass(frozen=True)
class PreviewSamples:
    """The samples of a preview."""

    windows: Windows
    images: list[RenderedLayer]
    label_names: list[str]
    batch: dict[str, Array]  # It has the keys `scene` and `origin`, and each of `label_names`.


def read_preview_samples(
    tileset: TileSet, sample_count: int, size: int | None, bands: list[str] | None
) -> PreviewSamples:
    """Select and read up to `sample_count` samples without filling the cache. `bands` applies to the first layer."""
    scenes = tileset.scenes
    backends = {name: _bypass_cold_cache(backend) for name, backend in tileset.backends.items()}
    label_names = [name for name, layer in tileset.layers.items() if layer.kind != "image"]
    first_layer = tileset.get_backend().layer
    reader = _create_reader(scenes, backends, first_layer.name, select_color_bands(first_layer), label_names)
    windows = select_windows(scenes, reader, label_names, sample_count, size)
    batch = _read_windows_separately(reader, windows)
    images: list[RenderedLayer] = []
    for name, layer in tileset.layers.items():
        if layer.kind == "image":
            band_names = bands if bands and not images else select_color_bands(layer)
            images.append(_render_layer(scenes, backends, name, band_names, windows))
    return PreviewSamples(windows, images, label_names, batch)


def select_windows(
    scenes: Scenes, reader: SampleReader, label_names: list[str], sample_count: int, size: int | None
) -> Windows:
    """Return windows from all parts of the grid, preferring those with several classes and with valid pixels."""
    tiling = Tiling(scenes, (size, size) if size else scenes.default_size)
    sample_count = min(sample_count, len(tiling))
    all_windows = tiling.get_windows(np.arange(len(tiling)))
    areas = np.minimum(scenes.shapes[all_windows.scene_indices] - all_windows.origins, tiling.size).prod(axis=1)
    # Windows that are mostly padding are excluded, unless too few others would remain.
    min_area = min(np.sort(areas)[-sample_count], areas.max() / 2)
    strata = np.array_split(np.flatnonzero(areas >= min_area), sample_count)
    tile_indices = []
    for seed, stratum in enumerate(strata):
        candidate_count = min(_MAX_CANDIDATE_COUNT, len(stratum))
        candidates = stratum[permute_indices(seed, len(stratum), np.arange(candidate_count))]
        tile_indices.append(_select_best_tile(tiling, reader, label_names, candidates))
    return tiling.get_windows(np.array(tile_indices))


def _select_best_tile(tiling: Tiling, reader: SampleReader, label_names: list[str], candidates: IntArray) -> int:
    scores: dict[int, tuple[float, ...]] = {}
    for tile_index in candidates.tolist():
        sample = reader.read_batch(tiling.get_windows(np.array([tile_index])))
        has_several_classes = [len(np.unique(sample[name])) > 1 for name in label_names]
        valid_fraction = round(sample["valid"].mean(), 1)
        scores[tile_index] = (*has_several_classes, valid_fraction)
        if all(has_several_classes) and valid_fraction == 1:  # No other candidate can score higher.
            break
    return max(scores, key=scores.__getitem__)


def _bypass_cold_cache(backend: LayerBackend) -> LayerBackend:
    """Decode into memory unless the layer is fully cached, since a cache miss builds a whole pack."""
    if backend.files is not None and not backend.files.is_fully_cached():
        return add_memory_cache(backend, _MEMORY_CACHE_BYTES)
    return backend


def _create_reader(
    scenes: Scenes, backends: dict[str, LayerBackend], image_name: str, band_names: list[str], label_names: list[str]
) -> SampleReader:
    """Return a reader whose `image` is the layer `image_name`, in physical units unless it is stored normalized."""
    date_count = 0
    for name in (image_name, *label_names):
        series = backends[name].layer.series
        if series:
            date_count = max(date_count, int(np.diff(series.frame_offsets).max()))
    time_step_count = min(date_count, _MAX_DATE_COUNT) if date_count else None
    image_backend = backends[image_name]
    normalize = image_backend.normalization or "none"
    ordered_backends = {image_name: image_backend} | backends
    return SampleReader(scenes, ordered_backends, band_names, normalize, time_step_count, label_names)


def _read_windows_separately(reader: SampleReader, windows: Windows) -> dict[str, Array]:
    """Return a batch of `windows`. A single read would hold the read groups under all of them in memory at once."""
    samples = [reader.read_batch(windows[index : index + 1]) for index in range(len(windows))]
    return {key: np.concatenate([sample[key] for sample in samples]) for key in samples[0]}


def _render_layer(
    scenes: Scenes, backends: dict[str, LayerBackend], name: str, band_names: list[str], windows: Windows
) -> RenderedLayer:
    """Render all samples and dates with one contrast stretch, so that an outlier is visible."""
    batch = _read_windows_separately(_create_reader(scenes, backends, name, band_names, []), windows)
    valid_mask = batch["valid"].reshape(len(windows), -1, *windows.size)  # (sample, date, y, x)
    values = batch["image"].reshape(len(windows), -1, len(band_names), *windows.size)
    values = np.moveaxis(values, 2, -1)  # (sample, date, y, x, band)
    intensities = ContrastStretch.from_percentiles(values[valid_mask]).compute_intensities(values)
    colors = np.where(valid_mask[..., None], intensities**_GAMMA, NODATA_COLOR)
    return RenderedLayer(name, band_names, colors, batch.get("time"))
