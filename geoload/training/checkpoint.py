"""The check that a checkpoint belongs to a stream.

A checkpoint holds "epoch", "samples" (the position in that epoch), "format" and the fingerprint of the batch source.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from geoload.errors import ArgumentError
from geoload.sampling.bound_samplers import PointWindows
from geoload.sampling.samplers import BalancedCrops, GridTiles, PointCrops, RandomCrops, Sampler
from geoload.training.batch_source import BatchSource
from geoload.training.fingerprint import HASHED_KEYS
from geoload.training.tile_batch_source import TileBatchSource

_FORMAT = 2  # A checkpoint without the key "format" is of format 1.
_FORMAT_1_KEYS = ("split", "size", "length", "windows", "seed", "shuffle", "mixing by local_copy")
_HINT = "Restore that, or start a new epoch with `set_epoch` in place of loading."


def compute_checkpoint_fingerprint(source: BatchSource, shuffle: bool) -> dict[str, Any]:
    """Return the entries of a checkpoint that do not depend on the stream's position."""
    return {"format": _FORMAT, **source.get_fingerprint(shuffle)}


def check_checkpoint(state: object, fingerprint: Mapping[str, Any], source: BatchSource) -> None:
    """Raise `ArgumentError` unless `state` is a checkpoint of a stream over `source` that has `fingerprint`."""
    # Only streams over a `TileDataset` ever wrote format 1.
    if isinstance(state, Mapping) and "format" not in state and isinstance(source, TileBatchSource):
        expected = {key: fingerprint[key] for key in _FORMAT_1_KEYS}
        expected["sampler"] = _format_sampler_as_format_1(source.sampler)
        entries = _validate_keys(state, {"version", *expected})
        _check_format_1_checkpoint(entries, source)
    else:
        expected = dict(fingerprint)
        entries = _validate_keys(state, set(expected))

    for key, expected_value in expected.items():
        if entries[key] == expected_value:
            continue
        if key in HASHED_KEYS:
            raise ArgumentError(f"The checkpoint is of other data: its {key} differ from this stream's. {_HINT}")
        raise ArgumentError(
            f"The checkpoint is of other data: its {key} is {entries[key]!r}, and this stream's is "
            f"{expected_value!r}. {_HINT}"
        )


def _validate_keys(state: object, fingerprint_keys: set[str]) -> Mapping[str, Any]:
    """Return `state`. Raise `ArgumentError` unless it is a mapping with a position and `fingerprint_keys`."""
    if not isinstance(state, Mapping) or not state.keys() >= {"epoch", "samples", *fingerprint_keys}:
        raise ArgumentError(
            "load_state_dict needs the dict that a TileStream's state_dict() returned, with all its keys. Pass that."
        )
    return state


def _check_format_1_checkpoint(state: Mapping[str, Any], source: TileBatchSource) -> None:
    """Raise `ArgumentError` if the data differs, or if this release would sample it differently than format 1 did."""
    if state["version"] not in source.tileset.versions.get_format_1_versions():
        raise ArgumentError(
            f"The checkpoint is of other data: its version is {state['version']!r}. It is of format 1, which requires "
            f"the same config, and the same files at the same paths with the same times. {_HINT}"
        )
    if state["split"] in source.tileset.split_details.moved_splits:
        raise ArgumentError(
            f"The checkpoint is of format 1, and the split {state['split']!r} has changed since: directories such as "
            "`train/` now declare splits, and fractions no longer depend on other files. The model may have trained on "
            "scenes that are now held out. To resume with its splits, add `format: 1` under `split` in a config. "
            "If the run had no config, write only `{layers: {image: {files: SOURCE}}, split: {format: 1}}`, since the "
            "config of `geoload init` describes other data. `geoload splits SOURCE -o DIRECTORY --format-1` writes the "
            "splits as lists."
        )
    if isinstance(source.bound_sampler, PointWindows):
        scene_order = source.bound_sampler.sort_by_scene()
        if not np.array_equal(scene_order, np.arange(source.sample_count)):
            raise ArgumentError(
                "The checkpoint is of format 1, whose PointCrops windows were ordered by scene. They now follow the "
                "file's order. Start a new epoch with `set_epoch` in place of loading."
            )


def _format_sampler_as_format_1(sampler: Sampler) -> str | None:
    """Return the text that a checkpoint of format 1 holds for `sampler`. The spelling is stored data."""
    thresholds = f"min_valid={sampler.min_valid!r}, min_labelled={sampler.min_labelled!r}"
    match sampler:
        case GridTiles():
            return f"GridTiles({thresholds}, stride={sampler.stride!r})"
        case RandomCrops():
            return f"RandomCrops({thresholds}, length={sampler.length!r})"
        case BalancedCrops():
            return f"BalancedCrops({thresholds}, length={sampler.length!r}, classes={sampler.classes!r})"
        case PointCrops():
            return f"PointCrops({thresholds}, file={sampler.file!r})"
    return None
