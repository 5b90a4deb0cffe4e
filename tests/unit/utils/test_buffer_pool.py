"""Which released buffers a `BufferPool` retains."""

import numpy as np

from geoload.utils.buffer_pool import BufferPool

MEBIBYTE = 1 << 20


def allocate_and_release(pool, *sizes_in_mebibytes):
    """Allocate arrays of these sizes together and release them. Return the sizes of the idle buffers in MiB."""
    arrays = [pool.allocate_array((size * MEBIBYTE,), np.uint8) for size in sizes_in_mebibytes]
    arrays.clear()
    return sorted(idle_bytes // MEBIBYTE for idle_bytes in pool.list_idle_sizes())


def test_two_buffers_above_limit_are_retained_only_while_their_size_is_requested():
    pool = BufferPool(max_idle_bytes=24 * MEBIBYTE)
    assert allocate_and_release(pool, 1, 1, 64, 64) == [1, 1, 64, 64]
    assert allocate_and_release(pool, 64, 1, 64, 1) == [1, 1, 64, 64]
    for _ in range(200):
        idle_sizes = allocate_and_release(pool, 1)
    assert idle_sizes in ([1], [1, 1])


def test_retired_buffers_are_not_reused_and_later_ones_are():
    pool = BufferPool()
    leased_array = pool.allocate_array((1 << 20,), np.uint8)
    pool.allocate_array((2 << 20,), np.uint8)
    pool.retire_buffers()
    del leased_array
    assert pool.list_idle_sizes() == []
    pool.allocate_array((1 << 20,), np.uint8)
    assert len(pool.list_idle_sizes()) == 1
