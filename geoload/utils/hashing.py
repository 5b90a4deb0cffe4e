"""Hashes that are the same in every process and release. Caches, stores and checkpoints record them."""

import hashlib
import json

HASH_BYTES = 16


def hash_json(*values: object) -> str:
    """Return 32 hexadecimal digits that identify JSON-serializable `values`."""
    return hashlib.blake2b(json.dumps(values).encode(), digest_size=HASH_BYTES).hexdigest()


def hash_text(text: str) -> int:
    """Return a hash of 63 bits, which fits in a non-negative int64."""
    return int(hash_json(text)[:16], 16) >> 1
