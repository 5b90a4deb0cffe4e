"""The routes that return single tiles as files, and all tiles as Zarr arrays."""

import io
from typing import Annotated, NamedTuple

import numpy as np
from fastapi import APIRouter, HTTPException, Path, Query
from fastapi.responses import Response

from geoload.backends.service.messages import MAX_SERVED_SIDE
from geoload.batching.field_reader import BatchRequest
from geoload.batching.normalization.resolve import NormalizeArgument
from geoload.batching.pixel_plan import PixelPlan
from geoload.batching.sample_reader import SampleReader
from geoload.model.layer import MAX_TIME_STEP_COUNT, Layer
from geoload.model.scenes import IGNORE_INDEX
from geoload.model.types import NormalizationMode
from geoload.model.windows import Windows
from geoload.tileset.held_out_statistics import reject_held_out_statistics
from geoload.tileset.tileset import TileSet
from geoload.utils.formatting import format_date
from geoload.utils.types import Array
from geoload_service.datasets import DatasetHandle
from geoload_service.limits import MemoryReservation
from geoload_service.routes.batches import estimate_response_bytes
from geoload_service.routes.dependencies import Dataset, Reservation, run_in_dataset_executor
from geoload_service.routes.parameters import (
    BandNames,
    DateIndex,
    LayerName,
    StretchLimit,
    StretchMode,
    describe_file_response,
    parse_band_names,
)
from geoload_service.streaming import BINARY_MEDIA_TYPE, ChunkedResponse
from geoload_service.tile_rendering import RENDER_BYTES_PER_PIXEL, LayerRenderer, encode_png

router = APIRouter()
_MAX_ZARR_CHUNK_BYTES = 16 << 20
_MAX_TIFF_BAND_COUNT = 65_535

TileIndex = Annotated[int, Path(description="Tiles are numbered from 0, scene by scene and row by row.", examples=[0])]
TileSize = Annotated[
    int | None, Query(ge=1, le=MAX_SERVED_SIDE, description="The tile's side. Default: the dataset's `default_size`.")
]
Normalization = Annotated[
    NormalizationMode, Query(description="`none` returns physical units, and `raw` the values in the files.")
]
TimeStepCount = Annotated[
    int | None, Query(ge=1, le=MAX_TIME_STEP_COUNT, description="For a time series, the number of evenly spaced dates.")
]


class _LayerReader(NamedTuple):
    """A reader of samples that hold a requested layer, and that layer's key in them."""

    reader: SampleReader
    key: str


@router.get(
    "/{name}/tiles/{index}.npy",
    name="tile_npy",
    **describe_file_response(BINARY_MEDIA_TYPE, "A NumPy file. `Geoload-Axes` names its axes."),
)
@run_in_dataset_executor
def read_tile_npy(
    dataset: Dataset,
    reservation: Reservation,
    index: TileIndex,
    size: TileSize = None,
    bands: BandNames = None,
    normalize: Normalization = "zscore",
    layer: LayerName = "image",
    steps: TimeStepCount = None,
) -> Response:
    """Return one tile of a layer as it is in a sample, which for imagery is float32 with the axes (band, y, x)."""
    window = _get_tile_window(dataset, index, size)
    reader, key = _create_layer_reader(dataset.tileset, window, layer, bands, normalize, steps)
    reservation.reserve_response(estimate_response_bytes(reader, window))
    values = reader.read_batch(window)[key][0]
    npy_header = io.BytesIO()
    np.lib.format.write_array_header_1_0(npy_header, np.lib.format.header_data_from_array_1_0(values))
    chunks = [np.frombuffer(npy_header.getbuffer(), np.uint8), values]
    length = sum(chunk.nbytes for chunk in chunks)
    headers = {"Geoload-Axes": ",".join(reader.get_axes()[key])}
    return ChunkedResponse(iter(chunks), length, dataset.limits, headers=headers)


@router.get("/{name}/tiles/{index}.tif", name="tile_tif", **describe_file_response("image/tiff", "A GeoTIFF."))
@run_in_dataset_executor
def read_tile_tif(
    dataset: Dataset,
    reservation: Reservation,
    index: TileIndex,
    size: TileSize = None,
    bands: BandNames = None,
    normalize: Normalization = "zscore",
    layer: LayerName = "image",
    steps: TimeStepCount = None,
) -> Response:
    """Return the values of the `.npy` route with their CRS, transform and band names.

    Missing values are NaN, or -100 in classes. A time series has its bands date by date.
    """
    from geoload.formats.geotiff_writer import encode_geotiff  # A server of stores otherwise never imports rasterio.

    tileset = dataset.tileset
    window = _get_tile_window(dataset, index, size)
    reader, key = _create_layer_reader(tileset, window, layer, bands, normalize, steps)
    reservation.reserve_response(estimate_response_bytes(reader, window), copy_count=3)
    sample = {name: array[0] for name, array in reader.read_batch(window).items()}
    requested_layer = tileset.get_backend(layer).layer
    band_names = _list_tiff_band_names(reader, key, requested_layer, sample)
    values = sample[key].reshape(-1, *window.size)
    nodata = IGNORE_INDEX if requested_layer.kind == "classes" else np.nan
    if key == "image":  # A TIFF has one mask for all bands, so validity by band and date needs a nodata value.
        valid_mask = PixelPlan(reader.image_fields[key], BatchRequest(window)).read_channel_validity()
        values[~valid_mask.reshape(values.shape)] = nodata
    elif requested_layer.kind == "classes" and np.can_cast(requested_layer.dtype, np.int32):
        values = values.astype(np.int32)
    content = encode_geotiff(values, tileset.scenes.get_window_grid(window), band_names, nodata)
    return _create_file_response(dataset, reservation, content, "image/tiff")


@router.get(
    "/{name}/tiles/{index}.png",
    name="tile_png",
    **describe_file_response("image/png", "An RGBA image, transparent where there is no data."),
)
@run_in_dataset_executor
def render_tile_png(
    dataset: Dataset,
    reservation: Reservation,
    index: TileIndex,
    size: TileSize = None,
    bands: BandNames = None,
    normalize: StretchMode = "zscore",
    layer: LayerName = "image",
    date: DateIndex = 0,
    low: StretchLimit = None,
    high: StretchLimit = None,
) -> Response:
    """Return an image of one or three bands, by default in true color. Labels have the viewer's colors."""
    window = _get_tile_window(dataset, index, size)
    backend = dataset.tileset.get_backend(layer)
    height, width = window.size
    reservation.reserve_response(RENDER_BYTES_PER_PIXEL * height * width)
    renderer = LayerRenderer(backend, parse_band_names(backend.layer, bands), date)
    content = encode_png(renderer.render_values(window, 1, normalize, low, high))
    return _create_file_response(dataset, reservation, content, "image/png")


@router.get(
    "/{name}/zarr/{key:path}", name="zarr_key", **describe_file_response(BINARY_MEDIA_TYPE, "Metadata or a chunk.")
)
@run_in_dataset_executor
def read_zarr_key(
    dataset: Dataset,
    reservation: Reservation,
    key: Annotated[str, Path(description="A key of the store.", examples=["zarr.json"])],
) -> Response:
    """Return a file of a read-only Zarr v3 group that has a store's arrays, with one tile in each chunk.

    Tiles are built on request. A chunk never gives 404, which zarr would read as fill values.
    """
    reservation.reserve_response(_MAX_ZARR_CHUNK_BYTES, copy_count=2)
    content = dataset.virtual_store.read_file(key or "zarr.json")
    if content is None:
        raise HTTPException(404, "There is no such key. The group's metadata is in zarr/zarr.json.")
    return _create_file_response(dataset, reservation, content, BINARY_MEDIA_TYPE)


def _get_tile_window(dataset: DatasetHandle, tile_index: int, size: int | None) -> Windows:
    """Return the window of one tile in the grid of `size`, or raise a 404 error."""
    tiling = dataset.get_tiling((size, size) if size else dataset.tileset.scenes.default_size)
    if not 0 <= tile_index < len(tiling):
        raise HTTPException(
            404, f"There is no tile {tile_index}. At this size, indexes run from 0 to {len(tiling) - 1}."
        )
    return tiling.get_windows(np.array([tile_index]))


def _create_layer_reader(
    tileset: TileSet,
    window: Windows,
    layer_name: str,
    bands: list[str] | None,
    normalize: NormalizeArgument,
    time_step_count: int | None,
) -> _LayerReader:
    """Return a reader of one layer. Any image layer is read as the first, so that `bands` and `normalize` apply."""
    backend = tileset.get_backend(layer_name)
    if backend.layer.kind == "image":
        backends = {backend.layer.name: backend} | tileset.backends
        key = "image"
    else:
        # Labels need the validity of the image, which is read in the form in which it is stored.
        backends = tileset.backends
        key = layer_name
        normalize = tileset.get_backend().normalization or "raw"
    extra_layers = [] if key == "image" else [key]
    reject_held_out_statistics(tileset.split_details, backends, normalize, extra_layers)
    band_names = parse_band_names(backend.layer, bands)
    scene_index, _, _ = window.locations[0].tolist()
    reader = SampleReader(
        tileset.scenes,
        backends,
        band_names,
        normalize,
        time_step_count,
        extra_layers,
        scene_index,
        all_layers=tileset.backends,
    )
    return _LayerReader(reader, key)


def _list_tiff_band_names(reader: SampleReader, key: str, layer: Layer, sample: dict[str, Array]) -> list[str]:
    """Return a name for each plane of `sample[key]`, which in a time series ends with the date."""
    band_names = [str(name) for name in (reader.normalization["bands"] if key == "image" else layer.bands)]
    if "time" in reader.get_axes()[key]:
        times = sample.get(f"{key}_time", sample["time"])
        dates = ["padding" if np.isnan(time) else format_date(time) for time in times]
        band_names = [f"{name} {date}" for date in dates for name in band_names]
    if len(band_names) > _MAX_TIFF_BAND_COUNT:
        raise HTTPException(413, f"A TIFF cannot hold {len(band_names):,} bands. Request fewer `bands` or `steps`.")
    return band_names


def _create_file_response(
    dataset: DatasetHandle, reservation: MemoryReservation, content: bytes, media_type: str
) -> Response:
    """Return a response of `content`, and release the memory that was reserved for creating it."""
    reservation.shrink_to(len(content))
    chunks = iter([np.frombuffer(content, np.uint8)])
    return ChunkedResponse(chunks, len(content), dataset.limits, media_type=media_type)
