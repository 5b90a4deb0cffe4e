"""The interface between a layer's storage and the kernel that assembles batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from geoload.kernels.tile_addresses import TileAddresses
from geoload.model.windows import Windows
from geoload.utils.types import IntArray

# Consecutive slices of the requested windows, each with the addresses of its pixels.
type LocatedWindows = Iterator[tuple[slice, TileAddresses]]


@dataclass(frozen=True, kw_only=True)
class AccessHints:
    """The properties of a source that decide how it is read efficiently. They never change the pixels.

    Attributes:
        thread_count: The number of threads that should read whole tiles, or None for one per core.
        has_request_latency: Whether every `locate_tiles` call waits for a network response.
        local_cache_bytes: The capacity of a local cache that evicts shards, or None if the source has none. A shuffled
            epoch that does not fit in it is ordered so that few shards are in use at a time.
        stored_bytes: The uncompressed size of the layer. It is 0 if `local_cache_bytes` is None.
        shard_bytes: The uncompressed size of one shard. It is 0 if `local_cache_bytes` is None.
    """

    thread_count: int | None = None
    has_request_latency: bool = False
    local_cache_bytes: int | None = None
    stored_bytes: int = 0
    shard_bytes: int = 0


class PrefetchedTiles(Protocol):
    """The addresses of many windows, which were located in one call."""

    def get_addresses(self, window_slice: slice) -> TileAddresses | None:
        """Return the addresses of a slice of the windows, or None if they are stale and must be located again."""


class TileSource(Protocol):
    """A source of one layer's raw pixels. It reports where they are in memory, and a kernel copies them.

    An implementation must be thread-safe and picklable, and must keep working after a fork.
    """

    @property
    def access_hints(self) -> AccessHints:
        """The properties that decide how this source is read efficiently."""

    def locate_tiles(self, windows: Windows, bands: IntArray, with_values: bool = True) -> LocatedWindows:
        """Load the tiles under `windows` into memory, and yield their addresses for consecutive slices of `windows`.

        The caller uses each item before it requests the next, so a source may reuse its buffers.

        Args:
            windows: At least one window on the layer's frames. They may overhang, and overhanging pixels are invalid.
            bands: The band index of each channel, or `ZERO_BAND` for a channel without data.
            with_values: If False, the caller reads only validity, so the source need not load pixel values.
        """

    def prefetch_tiles(self, windows: Windows, bands: IntArray) -> PrefetchedTiles | None:
        """Locate the windows of many batches in one call if that requires no I/O, and otherwise return None."""
