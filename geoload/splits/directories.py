"""The splits that directory names such as `train/` and `val/` declare."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from geoload.catalog.discovery.files import list_children, walk_files
from geoload.catalog.paths import find_common_directory
from geoload.errors import SourceError
from geoload.formats.suffixes import RASTER_SUFFIXES

TRAINING = "train"
SPLIT_NAMES = (TRAINING, "val", "test")
# The pattern has one group for each item of `SPLIT_NAMES`.
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train(?:ing)?)|(val(?:id|idation)?)|(test(?:ing)?))(?=(?:set|data(?:set)?|images?)?(?![a-z]))"
)
_OTHER_HELD_OUT_NAMES = {"dev": "val", "eval": "val", "evaluation": "val", "holdout": "test"}
_UNAMBIGUOUS_NAMES = ("val", "validation", "test", "testing")  # `train` may be a class, and `valid` a quality grade.


class _SplitDirectory(NamedTuple):
    """A directory name that contains exactly one word for a split."""

    split: str
    affixes: str  # the name with that word replaced by `/`, which is equal for `train_images` and `test_images`


def find_directory_splits(directories: Iterable[str], is_lenient: bool = False) -> dict[str, str]:
    """Return the split of each directory that has one. Only the names below their common directory count.

    With `is_lenient`, names that only suggest a split count too, such as `AOI_Train` beside `AOI_Test_public`.
    """
    directories = set(directories)
    prefix_length = len(find_common_directory(list(directories)))
    names_by_directory = {directory: directory[prefix_length:].lower().split("/") for directory in directories}
    all_names = {name for names in names_by_directory.values() for name in names}
    split_by_name = _guess_split_names(all_names) if is_lenient else _select_split_names(all_names)
    if not split_by_name:
        return {}
    split_by_directory = {}
    for directory, names in names_by_directory.items():
        splits = [split_by_name[name] for name in names if name in split_by_name]
        if splits:  # Both `val/train/`, where `train` is a class, and `train/val/` are held out.
            split_by_directory[directory] = next((split for split in splits if split != TRAINING), TRAINING)
    return split_by_directory


def find_training_directory(held_out_directory: str) -> str | None:
    """Return the name of a training directory with rasters that is a sibling of the directory or of an ancestor."""
    names = held_out_directory.split("/")
    for depth in reversed(range(1, len(names))):
        parsed = _parse_name(names[depth])
        if parsed is None:
            continue
        if parsed.split == TRAINING:
            return None
        parent = "/".join(names[:depth])
        with suppress(SourceError):  # The parent is not part of the source, so it need not be readable.
            for name, is_directory in list_children(parent):
                if is_directory and _parse_name(name) == (TRAINING, parsed.affixes) and _has_raster(f"{parent}/{name}"):
                    return name
    return None


def _has_raster(directory: str) -> bool:
    return any(path.lower().endswith(RASTER_SUFFIXES) for path in walk_files(directory, [], recursive=True))


def get_split_kind(name: str) -> str | None:
    """Return the item of `SPLIT_NAMES` that a declared split such as `validation` stands for."""
    return next((kind for kind in SPLIT_NAMES if name.lower().startswith(kind)), None)


def _select_split_names(names: set[str]) -> dict[str, str]:
    """Return the split of each name that is unambiguous by itself, or that pairs with the name of another split."""
    parsed_by_name = _parse_names(names)
    splits_by_affixes: dict[str, set[str]] = {}
    for parsed in parsed_by_name.values():
        splits_by_affixes.setdefault(parsed.affixes, set()).add(parsed.split)
    paired_affixes = {affixes for affixes, splits in splits_by_affixes.items() if len(splits) > 1}
    return {
        name: parsed.split
        for name, parsed in parsed_by_name.items()
        if parsed.affixes in paired_affixes or name in _UNAMBIGUOUS_NAMES
    }


def _guess_split_names(names: set[str]) -> dict[str, str]:
    """Return the split that each name suggests, if they suggest both a training and a held-out split."""
    split_by_name = {name: parsed.split for name, parsed in _parse_names(names).items()}
    split_by_name |= {name: split for name, split in _OTHER_HELD_OUT_NAMES.items() if name in names}
    splits = set(split_by_name.values())
    if TRAINING in splits and len(splits) > 1:
        return split_by_name
    return {}


def _parse_names(names: set[str]) -> dict[str, _SplitDirectory]:
    parsed_by_name = {name: _parse_name(name) for name in names}
    return {name: parsed for name, parsed in parsed_by_name.items() if parsed is not None}


def _parse_name(name: str) -> _SplitDirectory | None:
    """Return None unless `name` contains exactly one word for a split."""
    name = name.lower()
    matches = list(_SPLIT_WORD.finditer(name))
    if len(matches) != 1:
        return None
    match = matches[0]
    assert match.lastindex
    return _SplitDirectory(SPLIT_NAMES[match.lastindex - 1], f"{name[: match.start()]}/{name[match.end() :]}")
