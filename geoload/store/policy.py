"""The limits that govern how shards are sized, mapped and verified."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StorePolicy:
    """Process-wide limits and the clock that they are measured with. Tests replace `STORE_POLICY`."""

    max_shard_bytes: int = 64 << 20
    max_tiles_per_shard: int = 4096
    max_map_count: int = 16_384  # This is a quarter of Linux's default `vm.max_map_count`.
    # After this time a mapped chunk may have been read from the disk again, so its checksum is verified again.
    checksum_ttl_seconds: float = 600
    clock: Callable[[], float] = time.monotonic


STORE_POLICY = StorePolicy()


def get_store_policy() -> StorePolicy:
    """Return the policy that is in effect."""
    return STORE_POLICY
