"""A user's options for reading from a service or a remote store."""

import os
from dataclasses import dataclass, field
from typing import Self, get_args

from geoload.errors import ArgumentError
from geoload.model.types import Compression
from geoload.utils.formatting import format_suggestion
from geoload.utils.validation import parse_byte_count

DEFAULT_RETRY_SECONDS = 600


def resolve_access_token(token: str | None = None) -> str | None:
    """Return `token` or else `GEOLOAD_TOKEN`, without the newline that a secret read from a file ends with."""
    token = (token or os.environ.get("GEOLOAD_TOKEN", "")).strip()
    if not token.isascii() or not token.isprintable():
        raise ArgumentError("The token contains characters that are invalid in an HTTP header. Use printable ASCII.")
    return token or None


@dataclass(frozen=True)
class RemoteOptions:
    """The arguments of `geoload.open` that apply to remote sources."""

    token: str | None = field(default=None, repr=False)
    compression: Compression = "none"
    local_cache_bytes: int | None = None  # the `local_copy` argument
    retry_seconds: float = DEFAULT_RETRY_SECONDS

    @classmethod
    def from_arguments(
        cls, token: str | None, compression: Compression, local_copy: object, retry_seconds: object
    ) -> Self:
        """Validate a user's arguments. Raise `ArgumentError` for an invalid one."""
        compressions = get_args(Compression)
        if compression not in compressions:
            raise ArgumentError(f"compression is {compression!r}. {format_suggestion(compression, compressions)}")
        if not isinstance(retry_seconds, int | float) or not retry_seconds >= 0:  # This also rejects NaN.
            raise ArgumentError(f"retry_seconds is {retry_seconds!r}. Pass a number of at least 0.")
        local_cache_bytes = None if local_copy is None else parse_byte_count("local_copy", local_copy)
        return cls(token, compression, local_cache_bytes, retry_seconds)
