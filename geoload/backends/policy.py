"""The limits and timeouts of the backends. They affect speed and memory use, and never the pixels."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class BackendPolicy:
    """The limits that the backends apply.

    Attributes:
        min_small_file_count: The number of small local files from which a layer is tiled by processes, not threads.
        min_subprocess_frame_count: The number of small files from which a lazy cache fill starts a subprocess.
            Starting one takes as long as decoding a third of the default number.
        max_copied_pack_bytes: The maximum size of a pack in the disk cache of a service.
        max_request_bytes: The maximum size of the values that one request to a service asks for.
        receive_buffer_bytes: The size of the buffer that receives a response. Its content is normalized while it is
            still in the CPU cache.
        read_timeout_seconds: The time without data from a service after which a request is retried. The server
            continues to decode the tiles of an abandoned request, so the retry loses no work.
    """

    min_small_file_count: int = 1000
    min_subprocess_frame_count: int = 4000
    max_copied_pack_bytes: int = 16 << 20
    max_request_bytes: int = 64 << 20
    receive_buffer_bytes: int = 3 << 20
    read_timeout_seconds: float = 120


BACKEND_POLICY = BackendPolicy()


def get_backend_policy() -> BackendPolicy:
    """Return the policy of this process."""
    return BACKEND_POLICY
