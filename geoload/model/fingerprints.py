"""Fingerprints: lists of JSON values that identify some content.

Each class that determines pixels has a `get_fingerprint` method. Cache keys, dataset versions and checkpoints are
hashes of these lists. They name no class or field, so renaming code invalidates no stored data.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from geoload.utils.hashing import HASH_BYTES, hash_json
from geoload.utils.types import Array

type Fingerprint = list[Any]


def hash_fingerprints(fingerprints: Iterable[object]) -> Array:
    """Return the hash of each fingerprint, as uint8 with shape (fingerprint, 16)."""
    hashes = bytearray.fromhex("".join(map(hash_json, fingerprints)))
    return np.frombuffer(hashes, np.uint8).reshape(-1, HASH_BYTES)
