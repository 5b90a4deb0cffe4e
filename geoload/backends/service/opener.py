"""Opening a dataset of a service."""

import re
from functools import partial

import numpy as np

from geoload.backends.disk_cache import add_disk_cache
from geoload.backends.layer_backend import LayerBackend, get_stored_dtype
from geoload.backends.opened_dataset import OpenContext, OpenedDataset
from geoload.backends.service.connection import Connection
from geoload.backends.service.messages import MAX_PAGE_SIZE, SceneJson, ScenePage
from geoload.backends.service.service_source import ServiceSource
from geoload.backends.service.service_statistics import ServiceStatistics
from geoload.errors import ArgumentError
from geoload.filesystems.remote_options import resolve_access_token
from geoload.filesystems.urls import redact_url
from geoload.model.dataset_description import Description, SplitsJson
from geoload.model.layer import Layer, Series
from geoload.model.layer_description import LayerDescription
from geoload.model.scenes import Scenes
from geoload.model.splits import Splits
from geoload.model.tiling import Tiling
from geoload.model.types import Compression

_DATASET_URL_PATTERN = r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[^?#]*)?/datasets/[^/?#]+"


def open_service(url: str, context: OpenContext) -> OpenedDataset:
    """Open the dataset that a service offers at `url`. With `local_copy`, a disk cache wraps each layer."""
    url = url.rstrip("/")
    if not re.fullmatch(_DATASET_URL_PATTERN, url):
        raise ArgumentError(
            f"{redact_url(url)}: is neither a raster's URL nor a service URL of the form "
            "http://HOST:PORT/datasets/NAME, which `geoload serve` prints. For a raster whose URL has no suffix, name "
            "it under `files` in a config.",
            path=redact_url(url),
        )
    options = context.options
    connection = Connection(url, resolve_access_token(options.token), options.retry_seconds)
    description = connection.get_json(Description)
    scene_records = _fetch_scene_records(connection)
    scenes = _create_scenes(description, scene_records)
    backends = {}
    for name, layer_description in description.layers.items():
        layer = _create_layer(name, layer_description, scene_records)
        backends[name] = _create_backend(connection, options.compression, scenes, layer, layer_description)
    if options.local_cache_bytes:
        backends = add_disk_cache(backends, context.cache, description.version, options.local_cache_bytes)
    return OpenedDataset.from_description(description, scenes, backends, partial(_fetch_splits, connection))


def _fetch_scene_records(connection: Connection) -> list[SceneJson]:
    records: list[SceneJson] = []
    start: int | None = 0
    while start is not None:
        page = connection.get_json(ScenePage, "/scenes", start=start, limit=MAX_PAGE_SIZE)
        records += page.scenes
        start = page.next
    return records


def _fetch_splits(connection: Connection) -> Splits:
    return connection.get_json(SplitsJson, "/splits").to_splits()


def _create_scenes(description: Description, records: list[SceneJson]) -> Scenes:
    return description.to_scenes(
        [record.id for record in records],
        [record.crs for record in records],
        np.array([(record.height, record.width) for record in records]),
        np.array([record.transform for record in records]),
        np.array([np.nan if record.label is None else record.label for record in records]),
    )


def _create_layer(name: str, description: LayerDescription, records: list[SceneJson]) -> Layer:
    scale = np.array([frame_scale for record in records for frame_scale in record.scale[name]])
    offset = np.array([frame_offset for record in records for frame_offset in record.offset[name]])
    series = None
    if description.is_series:
        times_by_scene = [record.times[name] for record in records]
        scene_indices = np.arange(len(records)).repeat([len(times) for times in times_by_scene])
        series = Series(scene_indices, np.concatenate(times_by_scene))
    return description.to_layer(name, scale, offset, series)


def _create_backend(
    connection: Connection, compression: Compression, scenes: Scenes, layer: Layer, description: LayerDescription
) -> LayerBackend:
    assert connection.version is not None  # The first response has set it.
    frames = layer.get_frames(scenes)
    return LayerBackend(
        layer=layer,
        frames=frames,
        tiling=Tiling(frames, description.tile_shape),
        version=connection.version,
        source=ServiceSource(connection, compression, layer, get_stored_dtype(layer.dtype, description.values)),
        statistics=ServiceStatistics(connection, description.stats.to_stats()),
        value_format=description.values,
        normalization=description.normalization,
    )
