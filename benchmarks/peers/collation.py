"""The normalization and collation that the peers share."""

from functools import partial

import numpy as np
import torch

from benchmarks.harness.rounds import CORE_COUNT

# The options among which a peer that is built on a `DataLoader` is tuned.
CANDIDATE_OPTIONS = [
    {"worker_count": worker_count, "normalize_in_parent": normalize_in_parent}
    for worker_count in (0, CORE_COUNT)
    for normalize_in_parent in (False, True)
]


class NormalizingLoader:
    """The batches of `create_data_loader(**options)`, whose dataset gives raw (band, y, x) arrays.

    With `normalize_in_parent`, workers collate the narrower raw values, and the parent normalizes each whole batch.
    """

    def __init__(self, workload, create_data_loader, worker_count, normalize_in_parent):
        self._workload = workload
        self._normalize_in_parent = normalize_in_parent
        self._data_loader = create_data_loader(
            batch_size=workload.batch_size,
            collate_fn=stack_tiles if normalize_in_parent else partial(normalize_tiles, workload),
            **get_worker_options(worker_count),
        )

    def __iter__(self):
        for batch in self._data_loader:
            yield normalize_batch(self._workload, batch) if self._normalize_in_parent else batch


def get_worker_options(worker_count):
    """Return the `DataLoader` arguments for `worker_count` persistent workers."""
    return {"num_workers": worker_count, "persistent_workers": worker_count > 0}


def normalize_tiles(workload, tiles):
    """Return raw arrays as a normalized batch. Writing each in place avoids the temporaries of `astype` and `stack`."""
    center, multiplier = workload.center_and_multiplier
    batch = torch.empty(len(tiles), *tiles[0].shape)
    for output, tile in zip(batch.numpy(), tiles, strict=True):
        output[...] = tile
        output -= center
        output *= multiplier
        if workload.has_nodata:
            output *= tile != 0
    return batch


def normalize_batch(workload, raw_batch):
    """Return a tensor of raw values as a normalized batch. A float32 input is modified in place."""
    center, multiplier = map(torch.from_numpy, workload.center_and_multiplier)
    is_missing = raw_batch == 0 if workload.has_nodata else None
    batch = raw_batch.float().sub_(center).mul_(multiplier)
    return batch if is_missing is None else batch.masked_fill_(is_missing, 0)


def stack_tiles(tiles):
    """Return raw arrays as one tensor, in shared memory if this is a worker."""
    return torch.utils.data.default_collate([torch.from_numpy(np.asarray(tile)) for tile in tiles])
