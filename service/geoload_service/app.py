"""The FastAPI app: its routes, exception handlers and middleware."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException

from geoload.errors import GeoloadError
from geoload.tileset.tileset import TileSet
from geoload_service.access_log import AccessLogMiddleware
from geoload_service.auth import AuthMiddleware
from geoload_service.datasets import DatasetHandle
from geoload_service.error_responses import (
    OPENAPI_ERROR_RESPONSES,
    handle_geoload_error,
    handle_http_exception,
    handle_validation_error,
)
from geoload_service.limits import DEFAULT_LIMITS, InFlightCounters, LimitMiddleware, ServiceLimits
from geoload_service.metrics import Metrics
from geoload_service.routes import batches, metadata, tiles, viewer

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_ROUTER_BY_TAG = {
    "metadata": metadata.router,
    "tiles": tiles.router,
    "batches": batches.router,
    "viewer": viewer.router,
}
# Even if a name from a file entered the page as markup, it could neither run a script nor send data.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_API_DESCRIPTION = """Tiles and batches of N-band imagery, with the axes (band, y, x).

Each response about a dataset has its version in `Geoload-Version`. Each GET has an `ETag`, and returns 304 for a
matching `If-None-Match`. A server that has a token requires `Authorization: Bearer TOKEN`."""


def create_app(
    datasets: Mapping[str, TileSet], token: str | None, worker_count: int = 1, *, limits: ServiceLimits = DEFAULT_LIMITS
) -> FastAPI:
    """Return an app that serves `datasets` by name.

    Without a `token`, it accepts only requests for localhost. `worker_count` is the number of processes that will be
    forked to run it, and `limits` apply to each.
    """
    app = FastAPIOffline(
        title="geoload",
        version=version("geoload"),
        description=_API_DESCRIPTION,
        redoc_url=None,
        static_url="/swagger",
        swagger_ui_parameters={"validatorUrl": None},
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.datasets = {name: DatasetHandle(tileset, limits) for name, tileset in datasets.items()}
    route_names = [getattr(route, "name", "") for router in _ROUTER_BY_TAG.values() for route in router.routes]
    metrics = Metrics([*route_names, "health"], list(datasets), worker_count)
    app.state.metrics = metrics
    _add_routes(app, metrics, requires_token=bool(token))

    app.add_exception_handler(GeoloadError, handle_geoload_error)
    app.add_exception_handler(HTTPException, handle_http_exception)
    app.add_exception_handler(RequestValidationError, handle_validation_error)

    # A request passes through the middleware in the reverse of this order.
    counters = InFlightCounters()
    app.add_middleware(LimitMiddleware, counters=counters, limits=limits)
    app.add_middleware(AuthMiddleware, token=token)
    app.add_middleware(AccessLogMiddleware, metrics=metrics, counters=counters)

    app.openapi = lambda: _replace_prefix_items(FastAPI.openapi(app))  # type: ignore[method-assign]
    return app


def _add_routes(app: FastAPI, metrics: Metrics, requires_token: bool) -> None:
    """Add the routers of datasets, the viewer's page and the operational routes."""
    # `AuthMiddleware` checks the token. The dependency only declares it in the OpenAPI document.
    protected_route_options: dict[str, Any] = {
        "dependencies": [Security(HTTPBearer(auto_error=False))] if requires_token else [],
        "responses": OPENAPI_ERROR_RESPONSES,
    }
    for tag, router in _ROUTER_BY_TAG.items():
        app.include_router(router, prefix="/datasets", tags=[tag], **protected_route_options)
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))

    @app.get("/", name="page", include_in_schema=False)
    async def get_viewer_page() -> FileResponse:
        headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
        return FileResponse(_STATIC_DIRECTORY / "index.html", headers=headers)

    @app.get("/healthz", name="health", tags=["operation"], responses={403: OPENAPI_ERROR_RESPONSES[403]})
    async def check_health() -> dict[str, str]:
        """Return 200 while the server runs. This route needs no token."""
        return {"status": "ok"}

    @app.get(
        "/metrics",
        name="prometheus_metrics",
        tags=["operation"],
        response_class=PlainTextResponse,
        **protected_route_options,
    )
    async def get_metrics() -> Response:
        """Return the metrics of all workers, in the Prometheus text format."""
        return PlainTextResponse(generate_latest(metrics), media_type="text/plain; version=0.0.4")


def _replace_prefix_items(schema: Any) -> Any:
    """Return `schema` with `items` in place of `prefixItems`, which many OpenAPI tools do not support.

    This loses nothing, because every tuple in the API has a single element type.
    """
    if isinstance(schema, list):
        return [_replace_prefix_items(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted_schema = {}
    for key, value in schema.items():
        if key == "prefixItems":
            converted_schema["items"] = value[0]
        else:
            converted_schema[key] = _replace_prefix_items(value)
    return converted_schema
