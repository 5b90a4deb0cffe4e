"""The limits that govern how the cache is laid out and evicted."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class CachePolicy:
    """Process-wide limits and the clock that they are measured with. Tests replace `CACHE_POLICY`.

    The tile and read limits decide the content of packs, so a change to them invalidates cached packs.
    """

    max_tile_bytes: int = 4 << 20
    # A read group of this size amortizes the cost of opening its file, and still fits in the CPU's caches.
    target_read_bytes: int = 8 << 20
    max_read_bytes: int = 128 << 20
    # Labels take one byte per pixel when they are stored, but many more while they are computed.
    max_read_pixels: int = 1 << 21
    max_chips_per_read: int = 64
    max_pack_bytes: int = 64 << 20
    min_unshared_pack_bytes: int = 16 << 20  # Smaller scenes share packs.
    mean_scenes_per_pack: int = 512  # Packs of small scenes hold at most this many on average.
    page_bytes: int = 2 << 20  # Remote shards are fetched in pages of this size.
    temp_file_ttl_seconds: float = 3600  # An older temporary file was left behind by a killed process.
    clock: Callable[[], float] = time.time  # It is compared with the modification times of files.


CACHE_POLICY = CachePolicy()


def get_cache_policy() -> CachePolicy:
    """Return the policy that is in effect."""
    return CACHE_POLICY
