"""The distinction between a replaced file and replicas that give the same bytes different ETags."""

from geoload.filesystems.http_requests import FetchResult, fetch_file
from geoload.filesystems.urls import redact_url

_SAMPLE_BYTES = 256 << 10
_SAMPLE_COUNT = 4
_MAX_REQUESTS = 64  # for one sample. This misses one of 8 equally likely replicas once in 5,000 times.
_equivalent_versions: set[tuple[str, frozenset[str]]] = set()


def are_versions_equivalent(
    url: str, expected_version: str, actual_version: str, identifying_suffix: bytes | None = None
) -> bool:
    """Return whether two versions of the file at `url` have the same content.

    `identifying_suffix` is the last bytes of `expected_version`, if they identify its content, as a shard's tag and
    index do. Otherwise the server must still have `expected_version`, and the two are compared by samples.
    """
    if expected_version == actual_version:
        return True
    versions = frozenset((expected_version, actual_version))
    cache_key = (redact_url(url), versions)
    if cache_key in _equivalent_versions:
        return True
    if identifying_suffix is None:
        is_equivalent = _compare_samples(url, versions)
    else:
        length = len(identifying_suffix)
        response = _fetch_common_range(url, frozenset([actual_version]), -length, length)
        is_equivalent = response is not None and response.content == identifying_suffix
    if is_equivalent:
        _equivalent_versions.add(cache_key)
    return is_equivalent


def _compare_samples(url: str, versions: frozenset[str]) -> bool:
    """Compare all of a file of up to 1 MiB, or four evenly spaced ranges. The two ends hold a TIFF's block offsets."""
    response = _fetch_common_range(url, versions, 0, 1)  # This finds a replaced file without downloading a sample.
    if response is None:
        return False
    last_start = max(response.file_size - _SAMPLE_BYTES, 0)
    starts = {last_start * index // (_SAMPLE_COUNT - 1) for index in range(_SAMPLE_COUNT)}
    return all(_fetch_common_range(url, versions, start, _SAMPLE_BYTES) for start in starts)


def _fetch_common_range(url: str, versions: frozenset[str], start: int, length: int) -> FetchResult | None:
    """Repeat a request until each of `versions` has responded. Return None if one never does, or if they differ."""
    content_by_version = {}
    for _ in range(_MAX_REQUESTS):
        # A load balancer may choose the replica once for each connection.
        response = fetch_file(url, start, length, keep_alive=False)
        if response.version in versions:
            content_by_version[response.version] = response.file_size, response.content
        if len(content_by_version) == len(versions):
            return response if len(set(content_by_version.values())) == 1 else None
    return None
