"""Construction of a `Catalog`: discover the files, read their headers, and align the layers with the scenes."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from geoload.cache.directory import Cache
from geoload.catalog.alignment.frames import build_frames
from geoload.catalog.alignment.layer_products import LayerProducts
from geoload.catalog.alignment.passes import align_pass_times
from geoload.catalog.alignment.scenes import AlignedLayer, Alignment, align_layers
from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.discovery.joins import discover_layers
from geoload.catalog.discovery.label_texts import collect_label_texts
from geoload.catalog.discovery.layer_source import LayerSource
from geoload.catalog.layers.raster_layer import build_raster_layer
from geoload.catalog.layers.vector_layer import build_vector_layer
from geoload.catalog.metadata.headers import HeaderCache
from geoload.catalog.model import Catalog, LayerFrames
from geoload.config.location import ConfigLocation
from geoload.config.model import Config
from geoload.config.share_stats import validate_share_stats
from geoload.filesystems.urls import is_url
from geoload.model.band_names import normalize_band_name
from geoload.model.fingerprints import hash_fingerprints
from geoload.model.grid import Grid
from geoload.model.layer import Layer, Series
from geoload.model.scenes import SceneLabels, Scenes
from geoload.model.sensors import find_sensor
from geoload.raster.frame import Frame
from geoload.utils.columnar import MIN_COLUMNAR_ITEM_COUNT, CompressedRecords
from geoload.utils.hashing import hash_json
from geoload.utils.progress import ProgressCallback
from geoload.utils.types import FloatArray

_AFFINE_COEFFICIENT_COUNT = 6


def build_catalog(
    config: Config,
    location: ConfigLocation,
    base_directory: str,
    name: str,
    cache: Cache,
    progress: ProgressCallback,
    diagnostics: Diagnostics,
    input_layer_names: Collection[str] | None = None,
) -> Catalog:
    """Return the scenes and layers that `config` describes, validated against the headers of their files.

    Relative paths start from `base_directory`. With `input_layer_names`, as in prediction, only the first layer and
    those layers are opened, and scene labels are not read.
    """
    unused_layer_names = []
    if input_layer_names is not None:
        _, *extra_layer_names = config.layers
        unused_layer_names = [layer_name for layer_name in extra_layer_names if layer_name not in input_layer_names]
    scene_ids, sources = discover_layers(config, location, base_directory, name, diagnostics, unused_layer_names)
    layers = _build_layers(sources, HeaderCache(cache, diagnostics, progress))
    alignment = align_layers(scene_ids, layers, config, location, name, diagnostics)

    first_source = sources[0]
    labels = None
    if input_layer_names is None:
        labels = _read_scene_labels(first_source, list(alignment.grids), config, location)
    scenes = _create_scenes(alignment, labels)
    layer_frames = {
        aligned_layer.layer.source.name: _create_layer_frames(aligned_layer, alignment.grids, config)
        for aligned_layer in alignment.layers
    }
    validate_share_stats(config, {layer_name: frames.layer for layer_name, frames in layer_frames.items()}, location)
    return Catalog(
        name=name,
        scenes=scenes,
        layers=layer_frames,
        notes=list(diagnostics.notes),
        scene_fields=first_source.finder.scene_fields,
        entries=first_source.entries,
    )


def _build_layers(sources: list[LayerSource], header_cache: HeaderCache) -> list[LayerProducts]:
    layers: list[LayerProducts] = []
    for source in sources:
        if layers:
            source = align_pass_times(source, layers[0])
        if source.config.is_vector:
            layers.append(build_vector_layer(source, header_cache))
        else:
            layers.append(build_raster_layer(source, header_cache, is_first_layer=not layers))
    return layers


def _read_scene_labels(
    first_source: LayerSource, scene_ids: list[str], config: Config, location: ConfigLocation
) -> SceneLabels | None:
    texts = collect_label_texts(first_source, scene_ids, config, location)
    if not texts:
        return None
    from geoload.catalog.tables.labels import parse_scene_labels  # Most sources have no scene labels.

    return parse_scene_labels(texts, first_source.finder.table, config, location, first_source.diagnostics)


def _create_scenes(alignment: Alignment, labels: SceneLabels | None) -> Scenes:
    grids = alignment.grids.values()
    return Scenes(
        ids=list(alignment.grids),
        crs=[grid.crs for grid in grids],
        shapes=np.array([grid.box.shape for grid in grids], np.int64),
        transforms=np.array([grid.transform[:_AFFINE_COEFFICIENT_COUNT] for grid in grids], np.float64),
        labels=labels,
        footprints=None if alignment.mosaic_boxes is None else np.array(alignment.mosaic_boxes),
        control_points={index: grid.control_points for index, grid in enumerate(grids) if grid.control_points},
    )


def _create_layer_frames(aligned_layer: AlignedLayer, grids: dict[str, Grid], config: Config) -> LayerFrames:
    """Return the layer's description and its frames, ordered by scene and then by time."""
    layer_products = aligned_layer.layer
    source = layer_products.source
    scene_indices = []
    times = []
    frames = []
    for scene_index, (scene_id, grid) in enumerate(grids.items()):
        for time, frame in build_frames(aligned_layer.located_products[scene_id], grid).items():
            scene_indices.append(scene_index)
            times.append(time)
            frames.append(frame)

    options = layer_products.decode_options
    scale = np.ones((len(frames), len(options.bands)))
    offset = np.zeros_like(scale)
    if _has_mixed_scaling(frames):
        options = replace(options, is_physical=True, dtype=np.result_type(options.dtype, np.float32).name)
        source.diagnostics.add_note(
            f"Layer {source.name!r} joins files that differ in scale or offset, so its raw values are physical."
        )
    else:
        _fill_scaling(scale, offset, frames, layer_products)
    layer = Layer(
        name=source.name,
        bands=options.bands,
        dtype=np.dtype(options.dtype),
        scale=scale,
        offset=offset,
        exact_stats=config.stats == "exact",
        kind=source.kind,
        classes=layer_products.class_names,
        share_stats=source.config.share_stats,
        sensor=find_sensor(entry.address for entry in source.entries),
        formulas=dict(options.formulas),
        series=Series(np.array(scene_indices), np.array(times, np.float64)) if layer_products.is_series else None,
    )
    options_hash = hash_json(options.get_fingerprint())
    return LayerFrames(
        layer=layer,
        decode_options=options,
        frames=CompressedRecords(frames) if len(frames) > MIN_COLUMNAR_ITEM_COUNT else frames,
        digests=hash_fingerprints((options_hash, frame.get_fingerprint(options, frame.grid.box)) for frame in frames),
        block_shapes=np.array([frame.block_shape for frame in frames]),
        is_remote=any(is_url(entry.address) for entry in source.entries),
        declares_nodata=bool(source.config.nodata),
    )


def _has_mixed_scaling(frames: list[Frame]) -> bool:
    """Return whether the products of any one frame differ in scale or offset."""
    for frame in frames:
        for product in frame.products[1:]:
            first_product = frame.products[0]
            if product.scale != first_product.scale or product.offset != first_product.offset:
                return True
    return False


def _fill_scaling(scale: FloatArray, offset: FloatArray, frames: list[Frame], layer: LayerProducts) -> None:
    """Write each frame's scaling into the (frame, band) arrays. Derived bands are physical, so theirs is 1 and 0."""
    fallback_product = next(iter(layer.products_by_scene.values()))[0]  # It stands in for a frame without products.
    products = [frame.products[0] if frame.products else fallback_product for frame in frames]
    file_band_count = len(fallback_product.scale)
    scale[:, :file_band_count] = [product.scale for product in products]
    offset[:, :file_band_count] = [product.offset for product in products]
    derived_names = set(map(normalize_band_name, layer.decode_options.formulas))
    is_derived = [normalize_band_name(band) in derived_names for band in layer.decode_options.bands]
    scale[:, is_derived] = 1
    offset[:, is_derived] = 0
