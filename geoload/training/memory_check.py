"""The check that batches fit in memory, made before any is allocated."""

from geoload.batching.fields import FieldSpecs, count_spec_bytes
from geoload.errors import ArgumentError
from geoload.utils.resources import read_memory_limit

_MIN_CHECKED_BYTES = 128 << 20  # Smaller allocations do not justify reading the limits.
_INDEX_BYTES_PER_SAMPLE = 256  # This covers the indices, windows and tile addresses that locate one sample.


def compute_sample_bytes(specs: FieldSpecs) -> int:
    """Return the memory that one sample with these specs requires while its batch is filled."""
    return count_spec_bytes(specs) + _INDEX_BYTES_PER_SAMPLE


def check_memory(sample_count: int, sample_bytes: int, context: str, hint: str) -> None:
    """Raise `ArgumentError` if `sample_count` samples exceed the memory limit. `context` names what requires them."""
    required_bytes = sample_count * sample_bytes
    if required_bytes < _MIN_CHECKED_BYTES:
        return
    limit_bytes = read_memory_limit()
    if required_bytes > limit_bytes:
        raise ArgumentError(
            f"{context} requires {required_bytes / 2**30:,.1f} GiB of memory for {sample_count:,} samples, and this "
            f"process can allocate at most {limit_bytes / 2**30:,.1f} GiB. {hint}"
        )
