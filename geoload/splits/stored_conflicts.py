"""The split conflicts that `geoload check` reports for a store of format 1, which does not record them."""

from functools import partial

from geoload.model.scenes import Scenes
from geoload.model.splits import SplitConflict, Splits
from geoload.splits.dates import find_dates
from geoload.splits.directories import TRAINING, find_directory_splits
from geoload.splits.leaks import find_leak
from geoload.splits.rules import SplitRules
from geoload.splits.whole_scenes import is_whole_scene
from geoload.store.index import StoreIndex, StoreRoot
from geoload.utils.formatting import format_list


def find_stored_conflict(index: StoreIndex, root: StoreRoot) -> SplitConflict | None:
    """Return the conflict that the splits of a store of format 1 would have if it were written now."""
    if "split_details" in root.description.model_fields_set:
        return None
    if index.splits is None:
        return _find_directory_conflict(index.scenes)
    return _find_leak_conflict(index, index.splits)


def _find_directory_conflict(scenes: Scenes) -> SplitConflict | None:
    """Return a conflict if the scene ids show held-out directories, which the default splits ignore."""
    split_by_directory = find_directory_splits(scene_id.rpartition("/")[0] for scene_id in scenes.ids)
    held_out_directories = sorted(directory for directory, split in split_by_directory.items() if split != TRAINING)
    if not held_out_directories:
        return None
    message = (
        f"The store's default splits ignore the directories {format_list(held_out_directories, 3)}, so "
        "`split='train'` includes their scenes. Write the store again from its source."
    )
    return SplitConflict(key="directories", message=message)


def _find_leak_conflict(index: StoreIndex, splits: Splits) -> SplitConflict | None:
    """Return a conflict if the undivided scenes of `splits` leak. A store has no paths, so the ids give the dates."""
    scenes = index.scenes
    is_undivided = is_whole_scene(splits.regions, scenes)
    scene_indices = splits.regions.scenes[is_undivided].tolist()
    split_names = [splits.names[split_index] for split_index in splits.split_indices[is_undivided].tolist()]
    rules = SplitRules(names=splits.names, listed=dict(zip(scene_indices, split_names, strict=True)))
    id_by_scene = {scene: scenes.ids[scene] for scene in rules.listed}
    first_layer = next(iter(index.layers.values()))
    get_dates = partial(find_dates, id_by_scene, first_layer.series, {}, id_by_scene.__getitem__)
    message = find_leak(scenes, rules, get_dates)
    if message is None:
        return None
    return SplitConflict(key="allow_overlap", message=message)
