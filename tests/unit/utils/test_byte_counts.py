"""Parsing of sizes such as `20G`."""

import pytest

from geoload.utils.validation import parse_byte_count


@pytest.mark.parametrize(
    ("size", "expected"), [("0", 0), (7, 7), ("20G", 20 * 10**9), (" 1.5 gib ", 3 << 29), ("5kB", 5000)]
)
def test_size_is_parsed_as_a_byte_count(size, expected):
    assert parse_byte_count("size", size) == expected
