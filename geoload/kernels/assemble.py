"""The kernel that assembles windows from tiles. It crops, selects bands, casts, masks and normalizes in one pass.

`TileAddresses` describes its input, and is its only caller.
"""

from typing import Any

import numpy as np

from geoload.kernels.arithmetic import normalize_masked_run, normalize_run
from geoload.kernels.d4 import TRANSPOSE, write_staged_rows
from geoload.kernels.jit import kernel
from geoload.kernels.memory import as_pointer, copy_bytes, finish_streaming, prefetch_bytes, prefetch_line
from geoload.utils.types import Array, IntArray, Shape

NO_PLANE = 0  # As an address of values, the plane has no data. As an address of validity, every pixel is valid.
UNREAD_PLANE = 1  # As an address of values, the plane has data, but only its validity was requested.
_PREFETCH_BYTES = 4096


@kernel()
def assemble_windows(values: IntArray, validity: IntArray, offsets: IntArray, tile_shape: Shape, raw_prototype: Array,
                     output: Array, output_channels: IntArray, center: Any, multiplier: Any, is_float16: Any,
                     d4_codes: IntArray, staging: Array, staging_heights: Shape) -> None:  # fmt: skip
    """Write windows to `output` (window, channel, y, x). The first four arguments are fields of `TileAddresses`.

    `raw_prototype` is any array of the planes' dtype. `center` and `multiplier` have shape (window, channel). If they
    are None, raw values are copied unchanged, and Numba compiles the other branches away.

    Normalized rows collect in `staging`, and `write_staged_rows` then flips or transposes them into `output`.
    `staging_heights` gives the rows to collect without and with a transposition. Scratch space follows them.
    """
    window_count, output_channel_count, height, width = output.shape
    channel_count = len(output_channels)
    tile_height, tile_width = tile_shape
    raw_item_bytes = raw_prototype.itemsize
    output_item_bytes = output.itemsize
    raw_row_bytes = tile_width * raw_item_bytes
    validity_row_bytes = (tile_width + 7) >> 3
    output_row_bytes = width * output_item_bytes
    prefetch_rows = max(2, _PREFETCH_BYTES // (min(width, tile_width) * raw_item_bytes))
    # A window with fewer rows than that prefetches a later plane instead.
    prefetch_planes = (prefetch_rows + height - 1) // height if height <= prefetch_rows else 0
    plain_staging_height, transposed_staging_height = staging_heights
    output_address = np.int64(output.ctypes.data)
    staging_address = np.int64(staging.ctypes.data)
    scratch_address = staging_address + max(plain_staging_height, transposed_staging_height) * output_row_bytes

    for window in range(window_count):
        d4_code = d4_codes[window]
        staging_height = transposed_staging_height if d4_code & TRANSPOSE else plain_staging_height
        for channel in range(channel_count):
            later_plane = min(window * channel_count + channel + prefetch_planes, window_count * channel_count - 1)
            later_window, later_channel = divmod(later_plane, channel_count)
            later_offset = offsets[later_window, 0] * raw_row_bytes + offsets[later_window, 1] * raw_item_bytes
            later_address = values[later_window, 0, 0, later_channel] + later_offset
            output_plane_index = window * output_channel_count + output_channels[channel]
            output_plane = output_address + output_plane_index * height * output_row_bytes
            y = 0
            tile_row = 0
            tile_y = offsets[window, 0]
            staged_row_count = 0
            while y < height:
                if center is None:  # The caller uses raw values at once, so they should stay in the CPU caches.
                    target_rows = output_plane + y * output_row_bytes
                else:
                    target_rows = staging_address + staged_row_count * output_row_bytes
                row_count = min(staging_height - staged_row_count, height - y, tile_height - tile_y)

                # The rows to prefetch may lie in the next channel, or in the tile below.
                next_channel = channel
                next_tile_row = tile_row
                next_tile_y = tile_y + prefetch_rows
                if y + prefetch_rows >= height:
                    next_channel = channel + 1
                    next_tile_row = 0
                    next_tile_y = offsets[window, 0] + y + prefetch_rows - height
                if next_tile_y >= tile_height:
                    next_tile_row += 1
                    next_tile_y -= tile_height
                next_channel = min(next_channel, channel_count - 1)
                next_tile_row = min(next_tile_row, values.shape[1] - 1)

                x = 0
                tile_column = 0
                tile_x = offsets[window, 1]
                while x < width:
                    column_count = min(width - x, tile_width - tile_x)
                    plane = values[window, tile_row, tile_column, channel]
                    validity_plane = validity[window, tile_row, tile_column, channel]
                    next_plane = values[window, next_tile_row, tile_column, next_channel]
                    next_offset = next_plane - plane + (next_tile_y - tile_y) * raw_row_bytes
                    # Complete rows without invalid pixels form one long run, which matters for small chips.
                    if column_count == width and column_count == tile_width and validity_plane == NO_PLANE:
                        run_count = 1
                        run_length = row_count * column_count
                    else:
                        run_count = row_count
                        run_length = column_count

                    for run in range(run_count):
                        source_address = plane + (tile_y + run) * raw_row_bytes + tile_x * raw_item_bytes
                        target_address = target_rows + run * output_row_bytes + x * output_item_bytes
                        target = as_pointer(target_address, output.dtype)
                        if plane == NO_PLANE:
                            for index in range(run_length):
                                target[index] = 0
                            continue
                        if prefetch_planes:
                            prefetch_address = later_address + (y + run) * raw_row_bytes + x * raw_item_bytes
                        else:
                            prefetch_address = source_address + next_offset
                        if center is None:
                            prefetch_bytes(prefetch_address, run_length * raw_item_bytes)
                            copy_bytes(target_address, source_address, run_length * raw_item_bytes)
                            continue
                        source = as_pointer(source_address, raw_prototype.dtype)
                        prefetch_offset = prefetch_address - source_address
                        if validity_plane == NO_PLANE:
                            normalize_run(source, target, run_length, center[window, channel],
                                          multiplier[window, channel], is_float16, prefetch_offset)  # fmt: skip
                        else:
                            validity_row = validity_plane + (tile_y + run) * validity_row_bytes
                            prefetch_line(validity_row + prefetch_rows * validity_row_bytes)
                            normalize_masked_run(source, target, run_length, center[window, channel],
                                                 multiplier[window, channel], is_float16, prefetch_offset,
                                                 as_pointer(validity_row, np.uint8), tile_x)  # fmt: skip
                        prefetch_line(prefetch_address + run_length * raw_item_bytes - 1)
                    x += column_count
                    tile_column += 1
                    tile_x = 0

                y += row_count
                tile_y += row_count
                staged_row_count += row_count
                if staged_row_count == staging_height or y == height:
                    if center is not None:
                        write_staged_rows(output_plane, staging_address, y - staged_row_count, staged_row_count,
                                          height, width, d4_code, scratch_address)  # fmt: skip
                    staged_row_count = 0
                if tile_y == tile_height:
                    tile_row += 1
                    tile_y = 0
    finish_streaming()
