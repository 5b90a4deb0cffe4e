"""Errors for optional dependencies that are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from geoload.errors import GeoloadError


@contextmanager
def require_extra(extra: str, context: str) -> Iterator[None]:
    """Raise a failed import as a `GeoloadError` that names the `extra` and `context`, the feature that needs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GeoloadError(f"{context}: needs the package {error.name}. Install geoload's `{extra}` extra.") from error
