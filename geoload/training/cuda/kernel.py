"""The Triton kernel that turns raw tiles in device memory into a finished image or mask, in one pass.

It is the counterpart of `kernels.assemble` and `kernels.resampling`. Without a filter it gives their bits, since a
subtraction followed by a multiplication cannot be fused. `window_table` describes its input.

Every tensor has one axis, of pixels, and the channels are a tuple of such tensors. With a second axis for channels,
some versions of Triton give the threads of a warp different channels, whose loads do not coalesce.
"""

# Triton builds a tuple by adding to an empty one, and cannot annotate it.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from geoload.kernels import arithmetic
from geoload.kernels.resampling import mappings
from geoload.model import boxes
from geoload.model.scenes import IGNORE_INDEX
from geoload.training.cuda import window_table

BLOCK_SIDE = 16  # With a square block, transposed and rotated windows also read whole memory sectors.

# A kernel can read only those globals that are wrapped as constants.
_BLOCK_SIDE = tl.constexpr(BLOCK_SIDE)
_FRACTION_BITS = tl.constexpr(mappings.FRACTION_BITS)
_ONE = tl.constexpr(mappings.ONE)
_HALF = tl.constexpr(mappings.HALF)
_X_PER_COLUMN = tl.constexpr(mappings.X_PER_COLUMN)
_Y_PER_COLUMN = tl.constexpr(mappings.Y_PER_COLUMN)
_RADIUS = tl.constexpr(mappings.RADIUS)
_TILE_HEIGHT = tl.constexpr(window_table.TILE_HEIGHT)
_TILE_WIDTH = tl.constexpr(window_table.TILE_WIDTH)
_ROW_OFFSET = tl.constexpr(window_table.ROW_OFFSET)
_COLUMN_OFFSET = tl.constexpr(window_table.COLUMN_OFFSET)
_HAS_VALIDITY = tl.constexpr(window_table.HAS_VALIDITY)
_FIRST_PARAMETER = tl.constexpr(window_table.FIRST_PARAMETER)
_BOX_COLUMN_COUNT = tl.constexpr(window_table.BOX_COLUMN_COUNT)
_ADDRESS_COUNT = tl.constexpr(window_table.ADDRESS_COUNT)
_VALUES_ADDRESS = tl.constexpr(window_table.VALUES_ADDRESS)
_VALIDITY_ADDRESS = tl.constexpr(window_table.VALIDITY_ADDRESS)
_TOP = tl.constexpr(boxes.TOP)
_LEFT = tl.constexpr(boxes.LEFT)
_BOTTOM = tl.constexpr(boxes.BOTTOM)
_RIGHT = tl.constexpr(boxes.RIGHT)
_IGNORE_INDEX = tl.constexpr(IGNORE_INDEX)
_FLOAT32_MAX = tl.constexpr(arithmetic.FLOAT32_MAX)
_MAX_FILTERED_MAGNITUDE = tl.constexpr(arithmetic.MAX_FILTERED_MAGNITUDE)
_FLOAT16_MAX = tl.constexpr(65_504.0)
_BFLOAT16_MAX = tl.constexpr(2.0**128 - 2.0**120)


@triton.jit(do_not_specialize=["table_pitch", "box_count", "tile_column_count"])
def assemble_on_device(
    table: tl.tensor,  # the window table
    table_pitch: tl.tensor,
    box_count: tl.tensor,
    tile_column_count: tl.tensor,
    output: tl.tensor,  # (frame window, channel, y, x). Its dtype is that of the result.
    frame_stride: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    output_channels: tl.tensor,  # the channel of `output` that each channel of the tiles goes to
    valid: tl.tensor,  # uint8 (sample, date, y, x). It is written for an image, and read for labels.
    valid_step_count: tl.tensor,
    step_count: tl.tensor,  # the number of consecutive frame windows that belong to one sample
    height: tl.tensor,
    width: tl.tensor,
    channel_count: tl.constexpr,
    lane_count: tl.constexpr,  # the number of channels that are computed together
    raw_dtype: tl.constexpr,
    kind: tl.constexpr,  # the kind of the layer: "image", "classes" or "values"
    is_filtered: tl.constexpr,
    writes_valid: tl.constexpr,
    merges_valid: tl.constexpr,  # whether an earlier group of channels has written `valid`
) -> None:
    """Write one square block of one frame window."""
    block_column_count = (width + _BLOCK_SIDE - 1) // _BLOCK_SIDE
    block_count = (height + _BLOCK_SIDE - 1) // _BLOCK_SIDE * block_column_count
    frame = (tl.program_id(0) // block_count).to(tl.int64)
    block = tl.program_id(0) % block_count
    pixels = tl.arange(0, _BLOCK_SIDE * _BLOCK_SIDE)
    rows = block // block_column_count * _BLOCK_SIDE + pixels // _BLOCK_SIDE
    columns = block % block_column_count * _BLOCK_SIDE + pixels % _BLOCK_SIDE
    is_inside = (rows < height) & (columns < width)
    window = table + frame * table_pitch
    y = _map_axis(window + _Y_PER_COLUMN, rows, columns)
    x = _map_axis(window + _X_PER_COLUMN, rows, columns)
    output_pixels = (
        output + frame * frame_stride + rows.to(tl.int64) * row_stride + columns.to(tl.int64) * column_stride
    )
    valid_offsets = rows * width + columns

    has_data = tl.full(pixels.shape, 0, tl.int1)
    if kind != "image":
        for step in range(valid_step_count):
            valid_plane = valid + (frame // step_count * valid_step_count + step) * height * width
            has_data |= tl.load(valid_plane + valid_offsets, is_inside, other=0) != 0

    for first_channel in range(0, channel_count, lane_count):
        # Lanes beyond the last channel repeat it.
        channels = ()
        for lane in tl.static_range(lane_count):
            channels += (tl.minimum(first_channel + lane, channel_count - 1),)
        raw, valid_bits = _load_pixels(window, box_count, tile_column_count, y >> _FRACTION_BITS, x >> _FRACTION_BITS,
                                       channels, channel_count, raw_dtype)  # fmt: skip
        if kind == "classes":
            values = raw
        elif is_filtered:
            values = _filter_pixels(window, box_count, tile_column_count, y, x, channels, channel_count, raw_dtype)
        else:
            values = _normalize_values(raw, _load_parameters(window, channels), _FLOAT32_MAX)
        if kind == "image":
            has_data |= valid_bits != 0

        # All loads precede the stores, since the compiler moves no load across a store.
        channel_offsets = ()
        for lane in tl.static_range(lane_count):
            channel_offsets += (tl.load(output_channels + channels[lane]) * channel_stride,)
        for lane in tl.static_range(lane_count):
            is_valid = (valid_bits >> lane & 1) != 0
            if kind == "classes":
                result = tl.where(is_valid & has_data, values[lane].to(tl.int64), _IGNORE_INDEX)
            elif kind == "values":
                result = tl.where(is_valid & has_data, values[lane], float("nan"))
            else:
                result = _cast_image(tl.where(is_valid, values[lane], 0.0), output.dtype.element_ty)
            tl.store(output_pixels + channel_offsets[lane], result, is_inside)

    if writes_valid:
        valid_pixels = valid + frame * height * width + valid_offsets
        if merges_valid:
            has_data |= tl.load(valid_pixels, is_inside, other=0) != 0
        tl.store(valid_pixels, has_data.to(tl.uint8), is_inside)


@triton.jit
def _load_int32(pointer: tl.tensor) -> tl.tensor:
    return tl.load(pointer).to(tl.int32)


@triton.jit
def _map_axis(coefficients: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Return fixed-point source positions, from an axis's step per column, step per row and origin."""
    return columns * _load_int32(coefficients) + rows * _load_int32(coefficients + 1) + _load_int32(coefficients + 2)


@triton.jit
def _load_pixels(window: tl.tensor, box_count: tl.tensor, tile_column_count: tl.tensor, y: tl.tensor, x: tl.tensor,
                 channels: tl.tuple, channel_count: tl.constexpr, raw_dtype: tl.constexpr) -> tl.tuple:  # fmt: skip
    """Return the raw values of the source pixels (y, x), and words whose bit n is 1 if lane n is visible and valid."""
    visible_boxes = window + _FIRST_PARAMETER + channel_count
    is_visible = tl.full(y.shape, 0, tl.int1)
    for box_index in range(box_count):
        box = visible_boxes + box_index * _BOX_COLUMN_COUNT
        is_in_rows = (y >= _load_int32(box + _TOP)) & (y < _load_int32(box + _BOTTOM))
        is_visible |= is_in_rows & (x >= _load_int32(box + _LEFT)) & (x < _load_int32(box + _RIGHT))

    tile_height = _load_int32(window + _TILE_HEIGHT)
    tile_width = _load_int32(window + _TILE_WIDTH)
    y += _load_int32(window + _ROW_OFFSET)
    x += _load_int32(window + _COLUMN_OFFSET)
    tile_indices = y // tile_height * tile_column_count + x // tile_width
    addresses = visible_boxes + box_count * _BOX_COLUMN_COUNT + tile_indices * _ADDRESS_COUNT
    tile_y = y % tile_height
    tile_x = x % tile_width
    values_address = tl.load(addresses + _VALUES_ADDRESS, is_visible, other=0)
    has_tile = values_address != 0
    first_plane = values_address.to(tl.pointer_type(raw_dtype)) + (tile_y * tile_width + tile_x)
    raw = ()
    for lane in tl.static_range(len(channels)):
        raw += (tl.load(first_plane + channels[lane].to(tl.int64) * (tile_height * tile_width), has_tile, other=0),)

    valid_bits = tl.where(has_tile, (1 << len(channels)) - 1, 0)
    if tl.load(window + _HAS_VALIDITY) != 0:
        validity_address = tl.load(addresses + _VALIDITY_ADDRESS, has_tile, other=0)
        row_bytes = (tile_width + 7) >> 3
        first_bytes = validity_address.to(tl.pointer_type(tl.uint8)) + (tile_y * row_bytes + (tile_x >> 3))
        for lane in tl.static_range(len(channels)):
            plane_offset = channels[lane].to(tl.int64) * (tile_height * row_bytes)
            validity_bytes = tl.load(first_bytes + plane_offset, validity_address != 0, other=0xFF).to(tl.int32)
            valid_bits &= ~((~validity_bytes >> (tile_x & 7) & 1) << lane)
    return raw, valid_bits


@triton.jit
def _load_parameters(window: tl.tensor, channels: tl.tuple) -> tl.tuple:
    """Return the center and the multiplier of each of `channels`."""
    parameters = ()
    for lane in tl.static_range(len(channels)):
        pair = tl.load(window + _FIRST_PARAMETER + channels[lane])
        center = pair.to(tl.int32).to(tl.float32, bitcast=True)
        multiplier = (pair >> 32).to(tl.int32).to(tl.float32, bitcast=True)
        parameters += ((center, multiplier),)
    return parameters


@triton.jit
def _filter_pixels(window: tl.tensor, box_count: tl.tensor, tile_column_count: tl.tensor, y: tl.tensor, x: tl.tensor,
                   channels: tl.tuple, channel_count: tl.constexpr, raw_dtype: tl.constexpr) -> tl.tuple:  # fmt: skip
    """Return the weighted means of the valid normalized taps around the positions (y, x)."""
    parameters = _load_parameters(window, channels)
    radius = _load_int32(window + _RADIUS)
    tap_count = (2 * radius + _ONE - 1) >> _FRACTION_BITS
    first_y = (y + _HALF - radius) >> _FRACTION_BITS
    first_x = (x + _HALF - radius) >> _FRACTION_BITS
    totals = ()
    for _ in tl.static_range(len(channels)):
        totals += (tl.full(y.shape, 0, tl.float32),)
    total_weights = totals
    for y_tap in range(tap_count):
        y_weights = _compute_weights(first_y + y_tap, y, radius)
        for x_tap in range(tap_count):
            weights = y_weights * _compute_weights(first_x + x_tap, x, radius)
            raw, valid_bits = _load_pixels(window, box_count, tile_column_count, first_y + y_tap, first_x + x_tap,
                                           channels, channel_count, raw_dtype)  # fmt: skip
            values = _normalize_values(raw, parameters, _MAX_FILTERED_MAGNITUDE)
            totals, total_weights = _add_tap(totals, total_weights, values, weights, valid_bits)
    means = ()
    for lane in tl.static_range(len(channels)):
        means += (totals[lane] / tl.where(total_weights[lane] > 0, total_weights[lane], 1.0),)
    return means


@triton.jit
def _add_tap(
    totals: tl.tuple, total_weights: tl.tuple, values: tl.tuple, weights: tl.tensor, valid_bits: tl.tensor
) -> tl.tuple:
    """Return the weighted sums and the sums of weights, after adding one tap in the lanes where it is valid."""
    new_totals = ()
    new_weights = ()
    for lane in tl.static_range(len(values)):
        is_valid = (valid_bits >> lane & 1) != 0
        new_totals += (tl.where(is_valid, totals[lane] + values[lane] * weights, totals[lane]),)
        new_weights += (tl.where(is_valid, total_weights[lane] + weights, total_weights[lane]),)
    return new_totals, new_weights


@triton.jit
def _compute_weights(taps: tl.tensor, positions: tl.tensor, radius: tl.tensor) -> tl.tensor:
    """Return triangular weights along one axis. They add up to about 1, so that no sum overflows."""
    distances = tl.abs((taps << _FRACTION_BITS) + _HALF - positions)
    float_radius = radius.to(tl.float32)
    return tl.maximum(radius - distances, 0).to(tl.float32) * (_ONE / (float_radius * float_radius))


@triton.jit
def _normalize_values(raw: tl.tuple, parameters: tl.tuple, max_magnitude: tl.constexpr) -> tl.tuple:
    values = ()
    for lane in tl.static_range(len(raw)):
        center, multiplier = parameters[lane]
        values += (_clamp_values((raw[lane].to(tl.float32) - center) * multiplier, max_magnitude),)
    return values


@triton.jit
def _clamp_values(values: tl.tensor, max_magnitude: tl.constexpr) -> tl.tensor:
    limit = tl.full((), max_magnitude, tl.float32)
    return tl.minimum(tl.maximum(values, -limit), limit)


@triton.jit
def _cast_image(values: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Return float32 `values` as finite values of `dtype`, rounded to the nearest even."""
    if dtype == tl.float16:
        result = _clamp_values(values, _FLOAT16_MAX).to(tl.float16)
    elif dtype == tl.bfloat16:
        # The rounding is explicit, because Triton's interpreter truncates.
        bits = _clamp_values(values, _BFLOAT16_MAX).to(tl.uint32, bitcast=True)
        result = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        result = values
    return result
