"""The exception classes. Each message names the file or key, the cause and the fix."""

# The C0 and C1 control characters, except for tab and newline.
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"}


def escape_control_characters(text: str) -> str:
    """Return `text` in a form that a terminal displays and does not interpret."""
    return text.translate(_ESCAPES)


class GeoloadError(Exception):
    """The base class of every error that geoload raises deliberately.

    Args:
        message: The file or key, the cause and the fix. Control characters are escaped.
        path: The file, directory or URL that caused the error.

    Attributes:
        path: That location as a string without credentials, or None if the error concerns no file.
    """

    def __init__(self, message: str, *, path: object = None) -> None:
        super().__init__(escape_control_characters(message))
        self.path = None if path is None else str(path)


class ArgumentError(GeoloadError):
    """An argument of a function, a command or a request is invalid, or does not fit the data."""


class ConfigError(GeoloadError):
    """A config is invalid, or does not settle something that the files leave ambiguous."""


class AmbiguousSourceError(ConfigError):
    """The source files are ambiguous, and one key of the config settles it. `geoload init` writes that key.

    `key` is its location in the config, as in `("layers", "image", "nodata")`.
    """

    def __init__(self, message: str, key: tuple[str | int, ...] = (), *, path: object = None) -> None:
        super().__init__(message, path=path)
        self.key = key


class SourceError(GeoloadError):
    """A file, store or service cannot be read as it is."""


class LayoutError(GeoloadError):
    """Axes, band count or dtype differ from what is expected."""


class StorageError(GeoloadError):
    """The cache, a store or an output cannot be written, or writing it would destroy other data."""


class TransientError(SourceError):
    """A server is busy or cannot be reached. A retry may succeed.

    `retry_after` is the delay in seconds that the server requested.
    """

    def __init__(self, message: str, retry_after: float = 0, *, path: object = None) -> None:
        super().__init__(message, path=path)
        self.retry_after = retry_after


class CorruptShardError(SourceError):
    """The shard with `shard_index` is missing or truncated, or fails its checksum."""

    def __init__(self, message: str, shard_index: int = -1, *, path: object = None) -> None:
        super().__init__(message, path=path)
        self.shard_index = shard_index


class GeoloadWarning(UserWarning):
    """A condition that deserves attention and does not make a result wrong."""
