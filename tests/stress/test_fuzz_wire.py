"""The decoder of the service's batches accepts every valid response, and raises geoload's errors for any other."""

import io
import json
from contextlib import suppress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from geoload.backends.service import wire
from geoload.errors import LayoutError, TransientError
from tests.support.fuzzing import corrupt_bytes, deterministic_settings
from tests.support.imagery import create_noise

URL = "http://127.0.0.1:9/datasets/a"
HEADER_LENGTH_BYTES = 8
VALUES = create_noise((3, 2, 4, 5))
ARRAYS = {"gaps": np.array([1]), "gap_bits": np.ones((1, 2, 4, 1), np.uint8), "values": VALUES}

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda items: st.lists(items, max_size=4) | st.dictionaries(st.text(max_size=3), items, max_size=3),
    max_leaves=6,
)


def encode_response(arrays, compression="none"):
    _, chunks = wire.encode_batch(arrays, wire.RAW_AXES)
    if compression != "none":
        chunks = wire.compress_chunks(chunks, compression)
    return b"".join(chunk.tobytes() for chunk in chunks)


def decode_response(content, *, is_compressed=False, shape=VALUES.shape, dtype=VALUES.dtype):
    """Return the arrays of a response by name."""
    file = io.BytesIO(content)

    def read_into(buffer):
        if file.readinto(buffer) != len(buffer):
            raise TransientError("The response is truncated.")

    reader = wire.create_decompressing_reader(read_into, URL) if is_compressed else read_into
    decoder = wire.BatchDecoder(reader, URL)
    masked_window_indices, validity_bits = decoder.read_validity(shape)
    decoder.expect_array("values", shape, dtype)
    values = np.empty(shape, dtype)
    decoder.read_into(values)
    return {"gaps": masked_window_indices, "gap_bits": validity_bits, "values": values}


def replace_header(content, modify_header):
    header_stop = HEADER_LENGTH_BYTES + int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[HEADER_LENGTH_BYTES:header_stop])
    header_bytes = json.dumps(modify_header(header)).encode()
    return len(header_bytes).to_bytes(HEADER_LENGTH_BYTES, "little") + header_bytes + content[header_stop:]


PLAIN_RESPONSE = encode_response(ARRAYS)
COMPRESSED_RESPONSE = encode_response(ARRAYS, "lz4")


@st.composite
def generate_valid_arrays(draw):
    shape = draw(numpy_strategies.array_shapes(min_dims=4, max_dims=4, max_side=9))
    window_count, band_count, height, width = shape
    masked_window_indices = np.array(sorted(draw(st.sets(st.integers(0, window_count - 1)))), np.int64)
    valid_mask = create_noise((len(masked_window_indices), band_count, height, width)) % 2 == 0
    values = create_noise(shape, draw(st.sampled_from(["uint8", "int16", "uint16", "float32", "float64"])))
    return {"gaps": masked_window_indices, "gap_bits": np.packbits(valid_mask, axis=-1), "values": values}


def test_unmodified_responses_are_accepted():
    np.testing.assert_equal(decode_response(PLAIN_RESPONSE), ARRAYS)
    np.testing.assert_equal(decode_response(COMPRESSED_RESPONSE, is_compressed=True), ARRAYS)
    np.testing.assert_equal(decode_response(replace_header(PLAIN_RESPONSE, dict)), ARRAYS)


@deterministic_settings
@given(generate_valid_arrays(), st.sampled_from(["none", "lz4", "zstd"]))
def test_valid_response_is_accepted(expected, compression):
    content = encode_response(expected, compression)
    values = expected["values"]
    actual = decode_response(content, is_compressed=compression != "none", shape=values.shape, dtype=values.dtype)
    np.testing.assert_equal(actual, expected)


@deterministic_settings
@given(corrupt_bytes(PLAIN_RESPONSE), corrupt_bytes(COMPRESSED_RESPONSE))
def test_corrupt_response_is_rejected_or_safe(plain_response, compressed_response):
    with suppress(LayoutError, TransientError):  # It has no checksum, so only the bounds of its indices are certain.
        assert set(decode_response(plain_response)["gaps"]) <= set(range(len(VALUES)))
    with suppress(LayoutError, TransientError):
        np.testing.assert_array_equal(decode_response(compressed_response, is_compressed=True)["values"], VALUES)


@deterministic_settings
@given(
    st.sampled_from([*ARRAYS, "__metadata__"]),
    st.sampled_from([None, "shape", "dtype", "data_offsets", "gaps.axes"]),
    json_values,
)
def test_arbitrary_header_is_rejected_or_decoded_correctly(entry_name, key, value):
    def modify_header(header):
        entry = value if key is None else header[entry_name] | {key: value}
        return header | {entry_name: entry}

    content = replace_header(PLAIN_RESPONSE, modify_header)
    with suppress(LayoutError):
        np.testing.assert_array_equal(decode_response(content)["values"], VALUES)
