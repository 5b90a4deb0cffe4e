"""Guards against replacing a store with one that lacks its scenes, of which the store may be the only copy."""

import numpy as np

from geoload.errors import SourceError, StorageError, TransientError
from geoload.model.scenes import Scenes
from geoload.raster.grid_geometry import transform_pixel_points
from geoload.store.backend import StoreBackend
from geoload.store.file_checksums import read_digest_array, view_digests_as_strings
from geoload.store.index import StoreIndex, StoreRoot, read_index
from geoload.tileset.tileset import TileSet
from geoload.utils.formatting import format_count, format_list
from geoload.utils.types import Array, IntArray

_HINT = "The store may be the only copy. Choose a new path, or pass --overwrite to replace it."
_MAX_REMOVED_FRACTION = 0.5  # An update under the store's name may remove this fraction of its frames.
_TRANSFORM_RELATIVE_TOLERANCE = 1e-9


def check_replacement(store: StoreBackend, root: StoreRoot | None, tileset: TileSet) -> None:
    """Raise `StorageError` if writing `tileset` over the store with this `root` would lose its data or splits."""
    if root is None or root.description.version == tileset.version:
        return
    _check_data_retained(store, root, tileset)
    _check_splits_retained(store, root, tileset)


def _check_data_retained(store: StoreBackend, root: StoreRoot, tileset: TileSet) -> None:
    """Raise `StorageError` if `tileset` lacks scenes, dates or layers of the store.

    A dataset with the store's name is an update, which may remove up to half of the frames, and change layers and
    grids. Any other dataset must have every layer and frame of the store, on the same grid.
    """
    stored_name = root.description.name
    is_update = stored_name == tileset.name
    context = f"{store}: holds the dataset {stored_name!r}"
    try:
        index = read_index(store, root)
    except TransientError:
        raise
    except SourceError as error:
        if is_update:  # Tiling it again is the documented repair.
            return
        raise StorageError(f"{context}, not {tileset.name!r}, and its index is corrupt. {_HINT}", path=store) from error
    is_lost = ~_find_retained_frames(index, tileset, is_update)
    if is_lost.any():
        is_lost &= ~_find_unchanged_frames(store, root, tileset)
    if is_lost.mean() > (_MAX_REMOVED_FRACTION if is_update else 0):
        layer = next(iter(index.layers.values()))
        frame_ids = layer.get_frames(index.scenes).ids
        lost_ids = [frame_ids[frame] for frame in np.flatnonzero(is_lost)]
        frame_count_text = format_count(len(frame_ids), "scene date" if layer.series else "scene")
        raise StorageError(
            f"{context}, and the source lacks {len(lost_ids):,} of its {frame_count_text}, or has other grids under "
            f"their ids ({format_list(lost_ids, 3)}). {_HINT}",
            path=store,
        )
    lost_layers = [name for name in index.layers if name not in tileset.layers]
    if lost_layers and not is_update:
        raise StorageError(
            f"{context}, and the source lacks its layers {format_list(lost_layers)}. {_HINT}", path=store
        )


def _check_splits_retained(store: StoreBackend, root: StoreRoot, tileset: TileSet) -> None:
    """Raise `StorageError` if the store's splits are of format 1, and those of `tileset` have other regions."""
    if root.description.split_details.format != 1:
        return
    moved_splits = tileset.split_details.moved_splits
    if moved_splits:
        raise StorageError(
            f"{store}: has splits of format 1, and the source now assigns other regions to "
            f"{format_list(moved_splits)}. A model trained on this store could then be tested on its training data. "
            "To keep the store's splits, set `split: {format: 1}` in a config. To replace them, choose a new path or "
            "pass --overwrite.",
            path=store,
        )


def _find_retained_frames(index: StoreIndex, tileset: TileSet, is_update: bool) -> Array:
    """Return, for each frame of the store's first layer, whether `tileset` has its scene and its date."""
    stored_scenes = index.scenes
    source_scenes = tileset.scenes
    source_index_by_id = {scene_id: scene for scene, scene_id in enumerate(source_scenes.ids)}
    matches = np.array([source_index_by_id.get(scene_id, -1) for scene_id in stored_scenes.ids])
    is_retained = (matches >= 0) & _have_same_grid(stored_scenes, source_scenes, matches)
    if is_update:
        for scene in np.flatnonzero((matches >= 0) & ~is_retained).tolist():
            is_retained[scene] = _contains_center(source_scenes, matches[scene], stored_scenes, scene)
    else:  # Without georeferencing, equal grids are no evidence of the same scene.
        is_georeferenced = np.array([crs is not None for crs in stored_scenes.crs])
        is_georeferenced[list(stored_scenes.control_points)] = True
        is_retained &= is_georeferenced
    stored_series = next(iter(index.layers.values())).series
    source_series = next(iter(tileset.layers.values())).series
    if stored_series is None:
        return np.asarray(is_retained)
    if source_series is None:
        return np.zeros(len(stored_series.times), np.bool_)
    source_frames = set(zip(source_series.scene_indices.tolist(), source_series.times.tolist(), strict=True))
    stored_frames = zip(matches[stored_series.scene_indices].tolist(), stored_series.times.tolist(), strict=True)
    has_date = np.array([frame in source_frames for frame in stored_frames])
    return np.asarray(is_retained[stored_series.scene_indices] & has_date)


def _find_unchanged_frames(store: StoreBackend, root: StoreRoot, tileset: TileSet) -> Array:
    """Return, for each frame of the store's first layer, whether `tileset` reads the same files under any id."""
    try:
        stored_digests = read_digest_array(store, root, f"{next(iter(root.description.layers))}_source")
    except TransientError:
        raise
    except SourceError:  # The array is corrupt, or the root is of format 1 and cannot confirm it.
        return np.zeros(1, np.bool_)
    source_digests = tileset.get_backend().get_frame_digests()
    return np.isin(view_digests_as_strings(stored_digests), view_digests_as_strings(source_digests))


def _have_same_grid(stored_scenes: Scenes, source_scenes: Scenes, matches: IntArray) -> Array:
    """Compare each stored scene with the source scene whose index `matches` gives."""
    has_same_crs = np.array(stored_scenes.crs, object) == np.array(source_scenes.crs, object)[matches]
    has_same_shape = (stored_scenes.shapes == source_scenes.shapes[matches]).all(axis=1)
    has_same_transform = np.isclose(
        stored_scenes.transforms, source_scenes.transforms[matches], _TRANSFORM_RELATIVE_TOLERANCE, atol=0
    ).all(axis=1)
    has_same_grid = np.asarray(has_same_crs & has_same_shape & has_same_transform)
    for scene, stored_points in stored_scenes.control_points.items():
        source_points = source_scenes.control_points.get(matches[scene])
        has_same_grid[scene] &= source_points is not None and source_points.is_equivalent(stored_points)
    return has_same_grid


def _contains_center(source_scenes: Scenes, source_index: int, stored_scenes: Scenes, stored_index: int) -> bool:
    """Return whether a source scene covers the center of a stored one, as after a change of `resolution` or `crs`."""
    source_grid = source_scenes[source_index].grid
    stored_grid = stored_scenes[stored_index].grid
    if stored_grid.control_points and source_grid.control_points:  # They do not change with any setting.
        return False
    if source_grid.crs is None or stored_grid.crs is None:
        return source_grid.box == stored_grid.box
    center = np.array([(stored_grid.width / 2, stored_grid.height / 2)])
    ((column, row),) = transform_pixel_points(center, stored_grid, source_grid)
    return bool(0 <= row <= source_grid.height and 0 <= column <= source_grid.width)
