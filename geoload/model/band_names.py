"""The comparison of band names."""

import functools
import re


@functools.lru_cache(maxsize=4096)
def normalize_band_name(name: str) -> str:
    """Return a key that ignores case, surrounding spaces and zero padding, so that `B04` equals `b4`."""
    return re.sub(r"(?<![0-9.])0+(?=[0-9])", "", name.strip().casefold())
