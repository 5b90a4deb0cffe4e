"""Combination of split directories with the splits that a config declares.

The message of a conflict is part of the rules' fingerprint, so rewording one changes the version of such datasets.
"""

from collections.abc import Mapping
from dataclasses import replace

from geoload.catalog.model import Catalog
from geoload.catalog.paths import find_common_directory
from geoload.filesystems.urls import redact_url
from geoload.model.splits import SplitConflict
from geoload.splits.directories import SPLIT_NAMES, TRAINING, find_directory_splits, get_split_kind
from geoload.splits.rules import SplitRules
from geoload.utils.formatting import format_count, format_list

_IGNORE_HINT = "`split: {directories: false}` in a config to ignore the directories' names"


def apply_split_directories(rules: SplitRules, catalog: Catalog) -> SplitRules:
    """Return `rules` with the splits of the scenes' directories, or with the conflict that the config must resolve."""
    if rules.directories is False:
        return rules
    directories = [redact_url(entry.address).rpartition("/")[0] for entry in catalog.entries]
    split_by_directory = find_directory_splits(directories)
    is_guessed = not split_by_directory
    if is_guessed:
        split_by_directory = find_directory_splits(directories, is_lenient=True)
    if TRAINING not in split_by_directory.values():
        directory = min(split_by_directory, default=None) or find_common_directory(directories)
        rules = replace(rules, source_directory=directory)
    if not split_by_directory:
        return rules
    if rules.has_named_splits and not rules.fractions and not rules.areas:
        return rules  # Lists name every scene of their splits.
    if is_guessed and not rules.directories:
        return _add_conflict(rules, _describe_guess(split_by_directory))
    split_by_entry = [split_by_directory.get(directory) for directory in directories]
    return _apply_entry_splits(rules, catalog, split_by_entry)


def _apply_entry_splits(rules: SplitRules, catalog: Catalog, split_by_entry: list[str | None]) -> SplitRules:
    """Return `rules` with each unlisted scene in the split of its files. `split_by_entry` follows `catalog.entries`."""
    is_mosaic = catalog.scenes.footprints is not None
    index_by_id = {scene_id: index for index, scene_id in enumerate(catalog.scenes.ids)}
    splits_by_scene: dict[int, set[str | None]] = {}
    for entry, split in zip(catalog.entries, split_by_entry, strict=True):
        scene = 0 if is_mosaic else index_by_id.get(entry.scene_id or "")
        if scene is not None and scene not in rules.listed:
            splits_by_scene.setdefault(scene, set()).add(split)
    split_by_scene = {}
    for scene, splits in sorted(splits_by_scene.items()):
        if len(splits) > 1:
            message = (
                f"Scene {catalog.scenes.ids[scene]!r} has files in the directories of different splits. "
                f"Make them separate scenes with `{{split}}` in the template, or set {_IGNORE_HINT}."
            )
            return _add_conflict(rules, message)
        split = splits.pop()
        if split:
            split_by_scene[scene] = split
    if rules.has_named_splits:
        return _add_held_out_splits(rules, split_by_scene, catalog.scenes.ids)
    return _replace_default_splits(rules, split_by_scene, catalog.scenes.ids)


def _describe_guess(split_by_directory: Mapping[str, str]) -> str:
    """Return the conflict message for directories whose names only suggest splits."""
    prefix_length = len(find_common_directory(list(split_by_directory))) + 1
    examples = {split: directory[prefix_length:] for directory, split in sorted(split_by_directory.items())}
    example_texts = [f"{examples[split]!r} ({split})" for split in SPLIT_NAMES if split in examples]
    return (
        f"These directories look like splits, but their names do not pair up: {format_list(example_texts)}. Set "
        f"`split: {{directories: true}}` in a config to use them as these splits, or {_IGNORE_HINT}."
    )


def _replace_default_splits(rules: SplitRules, split_by_scene: dict[int, str], ids: list[str]) -> SplitRules:
    """Replace the default fractions by the directories' splits. A scene outside those directories is a conflict."""
    if not split_by_scene:
        return rules
    names = [name for name in SPLIT_NAMES if name in split_by_scene.values()]
    rules = replace(rules, names=names, fractions={}, listed=split_by_scene, is_declared=True)
    unassigned_ids = [scene_id for scene, scene_id in enumerate(ids) if scene not in split_by_scene]
    if not unassigned_ids or rules.directories:
        return rules
    message = (
        f"The directories declare the splits {format_list(names)}, but none holds "
        f"{format_count(len(unassigned_ids), 'scene')}: {format_list(unassigned_ids, 3)}. "
        "Set `split: {directories: true}` in a config to leave these out of every split, "
        f"`split: {{train: 1}}` to train on them, or {_IGNORE_HINT}."
    )
    return _add_conflict(rules, message)


def _add_held_out_splits(rules: SplitRules, split_by_scene: Mapping[int, str], ids: list[str]) -> SplitRules:
    """List the scenes of held-out directories, so that the config's fractions and areas divide only the others."""
    declared_names = {get_split_kind(name): name for name in rules.names}
    held_out = {scene: split for scene, split in split_by_scene.items() if split != TRAINING}
    conflicting_ids = [ids[scene] for scene, split in held_out.items() if split in declared_names]
    if conflicting_ids and not rules.directories:
        message = (
            f"The config's `split` would divide {format_count(len(conflicting_ids), 'scene')} in validation or test "
            f"directories anew: {format_list(conflicting_ids, 3)}. Set `split: {{directories: true}}` to keep them in "
            f"their directories' splits, or {_IGNORE_HINT}."
        )
        return _add_conflict(rules, message)
    new_names = [name for name in SPLIT_NAMES if name in held_out.values() and name not in declared_names]
    listed = {scene: declared_names.get(split, split) for scene, split in held_out.items()}
    return replace(rules, names=[*rules.names, *new_names], listed=rules.listed | listed)


def _add_conflict(rules: SplitRules, message: str) -> SplitRules:
    return replace(rules, conflict=SplitConflict(key="directories", message=message))
