"""The route that returns many windows in one response."""

from collections.abc import Iterator

import numpy as np
from fastapi import APIRouter
from fastapi.responses import Response

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.raw_windows import BodyChunk, RawWindows
from geoload.backends.service import wire
from geoload.backends.service.messages import BatchRequest, estimate_window_bytes
from geoload.batching.sample_reader import SampleReader
from geoload.errors import ArgumentError
from geoload.model.windows import Windows
from geoload.tileset.held_out_statistics import reject_held_out_statistics
from geoload.tileset.tileset import TileSet
from geoload.utils.types import Array
from geoload_service.limits import MemoryReservation
from geoload_service.routes.dependencies import Dataset, Reservation, run_in_dataset_executor
from geoload_service.routes.parameters import describe_file_response
from geoload_service.streaming import BINARY_MEDIA_TYPE, ChunkedResponse

router = APIRouter()
_FLOAT32_BYTES = 4

type _EncodedBatch = tuple[int, Iterator[BodyChunk]]  # The length in bytes, and the chunks.


@router.post("/{name}/batch", name="batch", **describe_file_response(BINARY_MEDIA_TYPE, "A safetensors file."))
@run_in_dataset_executor
def read_batch(dataset: Dataset, reservation: Reservation, body: BatchRequest) -> Response:
    """Return windows at any offsets, as one safetensors file whose metadata names each array's axes.

    The file holds the keys of a batch. With `packed`, it holds one layer's stored `values`, the indices of the windows
    that have missing values as `gaps`, and those windows' validity as `gap_bits`.
    """
    tileset = dataset.tileset
    windows = Windows(np.array(body.windows), (body.height, body.width))
    backend = tileset.get_backend(body.layer)
    if body.packed and backend.layer.series:
        _check_window_indices(body, "frame", len(backend.frames))
    else:
        _check_window_indices(body, "scene", len(tileset.scenes))
    if body.packed:
        length, chunks = _encode_raw_windows(backend, windows, body, reservation)
    elif backend is tileset.get_backend():
        length, chunks = _encode_samples(tileset, windows, body, reservation)
    else:
        raise ArgumentError(
            f"layer={body.layer!r} requires `packed`. Without it, select the layers of a sample with `layers`."
        )
    if body.compression == "none":
        return ChunkedResponse(chunks, length, dataset.limits, dataset.send_executor)
    return ChunkedResponse(wire.compress_chunks(chunks, body.compression), None, dataset.limits, dataset.send_executor)


def estimate_response_bytes(reader: SampleReader, windows: Windows) -> int:
    """Return the memory that reading `windows` as normalized samples takes."""
    window_bytes = estimate_window_bytes(reader.plane_count, windows.size, _FLOAT32_BYTES)
    return len(windows) * max(window_bytes, reader.count_sample_bytes(windows.size))


def _check_window_indices(body: BatchRequest, noun: str, count: int) -> None:
    """Raise `ArgumentError` if a window's scene or frame index is not below `count`."""
    invalid_indices = [index for index, _, _ in body.windows if not 0 <= index < count]
    if invalid_indices:
        raise ArgumentError(f"There is no {noun} {invalid_indices[0]}. Indexes run from 0 to {count - 1}.")


def _encode_raw_windows(
    backend: LayerBackend, windows: Windows, body: BatchRequest, reservation: MemoryReservation
) -> _EncodedBatch:
    band_indices = backend.layer.get_band_indices(body.bands)
    window_bytes = estimate_window_bytes(len(band_indices), windows.size, backend.dtype.itemsize)
    reservation.reserve_response(len(windows) * window_bytes)
    raw_windows = backend.read_raw_windows(windows, band_indices, body.values)
    reservation.shrink_to(raw_windows.memory_bytes)
    arrays: dict[str, Array | RawWindows] = {
        "gaps": raw_windows.masked_window_indices,
        "gap_bits": raw_windows.validity_bits,
    }
    if body.values:
        arrays["values"] = raw_windows
    return wire.encode_batch(arrays, wire.RAW_AXES)


def _encode_samples(
    tileset: TileSet, windows: Windows, body: BatchRequest, reservation: MemoryReservation
) -> _EncodedBatch:
    reject_held_out_statistics(tileset.split_details, tileset.backends, body.normalize, body.layers)
    reader = SampleReader(tileset.scenes, tileset.backends, body.bands, body.normalize, body.steps, body.layers)
    reservation.reserve_response(estimate_response_bytes(reader, windows))
    axes = {key: ("window", *sample_axes) for key, sample_axes in reader.get_axes().items()}
    return wire.encode_batch(reader.read_batch(windows), axes)
