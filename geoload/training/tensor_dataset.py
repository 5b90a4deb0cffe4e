"""The implementation of `TileDataset.to_tensor_dataset`."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch.utils.data import TensorDataset

from geoload.batching.fields import count_spec_bytes
from geoload.errors import ArgumentError
from geoload.executors.threads import run_in_threads
from geoload.training.batches import Batch, allocate_batch, fill_batch
from geoload.training.memory_check import check_memory, compute_sample_bytes
from geoload.training.tile_batch_source import TileBatchSource
from geoload.utils.formatting import format_suggestion

_BYTES_PER_READ = 32 << 20


def stack_samples(samples: Sequence[Batch], keys: Sequence[str]) -> TensorDataset:
    """Return a dataset of the `keys` of samples that have been read and transformed already."""
    _validate_keys(keys, samples[0])
    return TensorDataset(*(torch.stack([sample[key] for sample in samples]) for key in keys))


def read_all_samples(source: TileBatchSource, keys: Sequence[str]) -> TensorDataset:
    """Return a dataset of the `keys` of all samples of `source`, which threads read directly into its tensors."""
    specs = source.get_specs()
    _validate_keys(keys, specs)
    selected_specs = {key: specs[key] for key in keys}
    discarded_specs = {key: spec for key, spec in specs.items() if key not in selected_specs}
    check_memory(source.sample_count, compute_sample_bytes(selected_specs), "to_tensor_dataset", "Use a TileStream.")
    tensors = allocate_batch(selected_specs, source.sample_count)
    sample_indices = np.arange(source.sample_count)
    random_keys = source.get_random_keys(source.sample_count, source.epochs.get_epoch())
    samples_per_read = max(1, _BYTES_PER_READ // count_spec_bytes(specs))

    def read_rows(start: int) -> None:
        rows = slice(start, start + samples_per_read)
        batch = {key: tensor[rows] for key, tensor in tensors.items()}
        batch |= allocate_batch(discarded_specs, len(sample_indices[rows]))
        fill_batch(batch, source.plan_with_keys(sample_indices[rows], random_keys[rows]))

    run_in_threads(read_rows, range(0, source.sample_count, samples_per_read))
    return TensorDataset(*(tensors[key] for key in keys))


def _validate_keys(keys: Sequence[object], sample_keys: Collection[str]) -> None:
    for key in keys:
        if not isinstance(key, str) or key not in sample_keys:
            raise ArgumentError(f"A sample has no key {key!r}. {format_suggestion(key, sample_keys)}")
