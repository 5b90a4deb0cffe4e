"""The steps that every request for a dataset goes through. A request names a dataset, never a path or a URL."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, Header, HTTPException, Path, Request
from fastapi.responses import Response
from pydantic import BaseModel

from geoload.backends.service.connection import CONTENT_VERSION_HEADER, VERSION_HEADER
from geoload.errors import ArgumentError
from geoload.utils.formatting import format_suggestion
from geoload.utils.hashing import hash_json
from geoload_service.datasets import DatasetHandle
from geoload_service.limits import MemoryReservation, create_busy_error


async def _resolve_dataset(
    request: Request,
    name: Annotated[str, Path(description="The dataset's name, as `/datasets` lists it.", examples=["imagery"])],
    geoload_version: Annotated[
        str | None, Header(description="The response is 409 unless the dataset has this version.")
    ] = None,
) -> DatasetHandle:
    """Return the requested dataset, after checking the request's version, query parameters and `If-None-Match`."""
    dataset = _find_dataset(request, name)
    request.state.dataset_name = name
    request.state.headers[VERSION_HEADER] = dataset.tileset.version
    request.state.headers[CONTENT_VERSION_HEADER] = dataset.content_version
    if geoload_version not in (None, dataset.tileset.version):
        raise HTTPException(409, "The dataset changed after it was opened. Open it again.")
    _reject_unknown_parameters(request)
    if request.method == "GET":
        etag = f'"{hash_json(dataset.etag_seed, request.scope["path"], request.query_params.multi_items())}"'
        request.state.cache_headers = {"ETag": etag, "Cache-Control": "private, no-cache"}
        if etag in request.headers.get("if-none-match", ""):
            raise HTTPException(304)
    return dataset


def _find_dataset(request: Request, name: str) -> DatasetHandle:
    datasets: dict[str, DatasetHandle] = request.app.state.datasets
    if name not in datasets:
        is_zarr_chunk = request.path_params.get("key", "").rpartition("/")[2].startswith("c.")
        status = 400 if is_zarr_chunk else 404  # zarr would read a 404 as a chunk of fill values.
        raise HTTPException(status, f"There is no dataset {name!r}. {format_suggestion(name, datasets)}")
    return datasets[name]


def _reject_unknown_parameters(request: Request) -> None:
    """Raise `ArgumentError` for an unknown query parameter, so that `?normalise=raw` cannot return z-scores."""
    known_names = [field.alias for field in request.scope["route"].dependant.query_params]
    unknown_names = request.query_params.keys() - known_names
    if unknown_names:
        unknown_name = min(unknown_names)
        hint = format_suggestion(unknown_name, known_names) if known_names else "This route takes none."
        raise ArgumentError(f"There is no query parameter {unknown_name!r}. {hint}")


async def _get_reservation(request: Request) -> MemoryReservation:
    reservation: MemoryReservation = request.state.reservation
    return reservation


Dataset = Annotated[DatasetHandle, Depends(_resolve_dataset)]
Reservation = Annotated[MemoryReservation, Depends(_get_reservation)]


def run_in_dataset_executor(route: Callable[..., Response | BaseModel]) -> Callable[..., Awaitable[Response]]:
    """Decorate a blocking route that has the parameter `dataset`, so that it runs on that dataset's threads.

    A model that the route returns is serialized on the same thread, which keeps that work off the event loop.
    """

    def create_response(arguments: dict[str, Any]) -> Response:
        result = route(**arguments)
        if isinstance(result, Response):
            return result
        return Response(result.model_dump_json(), media_type="application/json")

    @functools.wraps(route)
    async def submit_request(**arguments: Any) -> Response:
        dataset: DatasetHandle = arguments["dataset"]
        max_requests = dataset.limits.max_dataset_requests
        if dataset.request_count >= max_requests:
            raise create_busy_error(f"this dataset has {max_requests} requests in flight")
        dataset.request_count += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(dataset.request_executor, create_response, arguments)
        finally:
            dataset.request_count -= 1

    return submit_request
