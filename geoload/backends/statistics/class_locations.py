"""Finding and counting the pixels of each class in a label layer."""

import math
from collections.abc import Callable

import numpy as np

from geoload.backends.layer_backend import LayerBackend
from geoload.backends.statistics.image_validity import convert_to_scene_windows
from geoload.executors.threads import map_in_threads
from geoload.kernels.validity import write_valid_mask
from geoload.model.regions import Regions
from geoload.model.windows import Windows
from geoload.utils.buffer_pool import allocate_pooled_array
from geoload.utils.types import Array, IntArray

_PIXELS_PER_TASK = 1 << 22

# Returns the image's validity in windows on scenes, as a boolean (window, y, x) array.
type ValidityReader = Callable[[Windows], Array]


def get_cell_windows(backend: LayerBackend, cells: Regions) -> Windows:
    """Return the tile that contains each cell, clipped to the cell. In a time series, it is on the first date."""
    tile_shape = backend.tiling.size
    series = backend.layer.series
    frame_indices = cells.scenes if series is None else series.frame_offsets[cells.scenes]
    tile_origins = cells.origins // tile_shape * tile_shape
    return Windows.from_origins(frame_indices, tile_origins, tile_shape, cells.boxes)


def read_classes(
    backend: LayerBackend, windows: Windows, read_valid: ValidityReader | None = None
) -> tuple[Array, Array]:
    """Return the classes in `windows`, and a mask that is True for labeled pixels, both as (window, y, x).

    With `read_valid`, pixels under invalid imagery are unlabeled.
    """
    shape = (len(windows), *windows.size)
    classes = allocate_pooled_array(shape, backend.dtype)
    labeled_mask = allocate_pooled_array(shape, np.bool_)
    for run, addresses in backend.source.locate_tiles(windows, np.arange(1)):
        addresses.copy_into(classes[run, None])
        write_valid_mask(addresses, labeled_mask[run])
    for window_index, clipped_slices in windows.iter_clipped_slices():
        labeled_mask[window_index][clipped_slices] = False
    if read_valid is not None:
        labeled_mask &= read_valid(convert_to_scene_windows(backend, windows))
    return classes, labeled_mask


def count_classes(backend: LayerBackend, cells: Regions, read_valid: ValidityReader | None = None) -> IntArray:
    """Return a table with the columns cell index, class and pixel count. Each of `cells` must lie within one tile.

    With `read_valid`, labels under invalid imagery are not counted.
    """
    windows = get_cell_windows(backend, cells)
    cells_per_task = max(1, _PIXELS_PER_TASK // math.prod(windows.size))

    def count_cells(start: int) -> IntArray:
        classes, labeled_mask = read_classes(backend, windows[start : start + cells_per_task], read_valid)
        rows = []
        for index in range(len(classes)):
            distinct_classes, pixel_counts = np.unique(classes[index][labeled_mask[index]], return_counts=True)
            cell_indices = np.full(len(pixel_counts), start + index)
            rows.append(np.column_stack([cell_indices, distinct_classes.astype(np.int64), pixel_counts]))
        return np.concatenate(rows)

    return np.concatenate(list(map_in_threads(count_cells, range(0, len(windows), cells_per_task))))
