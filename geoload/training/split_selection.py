"""Choosing the split that a dataset samples, and the split that gives its statistics."""

from collections.abc import Mapping, Sequence

from geoload.batching.normalization.resolve import NormalizeArgument, load_if_json_path
from geoload.errors import AmbiguousSourceError, ArgumentError
from geoload.model.splits import Split
from geoload.tileset.held_out_statistics import reject_held_out_statistics
from geoload.tileset.tileset import TileSet


def select_splits(
    tileset: TileSet, split: str | None, normalize: NormalizeArgument, layers: Sequence[str] | None = None
) -> tuple[Split | None, Split | None]:
    """Return the sampled split and the training split, or None for both if `split` is None.

    Raise if the splits leak or are ambiguous, or if held-out data would be normalized by its own statistics.
    """
    reject_held_out_statistics(tileset.split_details, tileset.backends, normalize, layers)
    if split is None:
        return None, None
    conflict = tileset.split_details.conflict
    if conflict:
        raise AmbiguousSourceError(f"{tileset.name}: {conflict.message}", ("split", conflict.key))
    _check_split_unmoved(tileset, split, load_if_json_path(normalize))
    sampled_split = tileset.splits.named(split)
    if split != tileset.splits.training_name and normalize in ("zscore", "minmax", "percentile"):
        _validate_fill(tileset, sampled_split, layers)
    return sampled_split, tileset.splits.named(tileset.splits.training_name)


def _validate_fill(tileset: TileSet, split: Split, layers: Sequence[str] | None) -> None:
    """Raise `AmbiguousSourceError` for untagged fill in a held-out split, which the training statistics omit."""
    for index, (name, backend) in enumerate(tileset.backends.items()):
        is_used = index == 0 or layers is None or name in layers
        if is_used and backend.layer.kind == "image" and backend.files is not None:
            backend.get_stats(split=split)


def _check_split_unmoved(tileset: TileSet, split: str, normalize: object) -> None:
    """Raise `ArgumentError` if `normalize` was saved under splits of format 1, and `split` has changed since."""
    is_from_format_1_run = isinstance(normalize, Mapping) and "split" in normalize and "sources" not in normalize
    if is_from_format_1_run and split in tileset.split_details.moved_splits:
        raise ArgumentError(
            f"{tileset.name}: normalize was saved by an earlier release of geoload, and the split {split!r} has "
            "changed since, so its model may have trained on scenes that are now held out. To keep that run's splits, "
            "add `format: 1` under `split` in a config (and tile a store again); if the run had none, write only "
            "`{layers: {image: {files: SOURCE}}, split: {format: 1}}`. If the model was not trained on this source, "
            "remove the key `split` from normalize."
        )
