"""The partition of an epoch into steps, and of each step among ranks.

A position is an index into the order of an epoch. Each step takes the next `batch_size * world_size` positions, and
each rank takes a consecutive slice of those.
"""

from typing import NamedTuple

import numpy as np

from geoload.errors import ArgumentError
from geoload.utils.arrays import expand_counts
from geoload.utils.formatting import format_count
from geoload.utils.types import IntArray


class EpochPartition(NamedTuple):
    """The positions of an epoch that one rank reads.

    With `pad_last_step`, a last step that has fewer samples than ranks repeats the first positions of the epoch, so
    that all ranks take equally many steps.
    """

    sample_count: int
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool
    pad_last_step: bool

    @property
    def step_size(self) -> int:
        """The number of samples in a full step, over all ranks."""
        return self.batch_size * self.world_size

    def count_steps(self, start_position: int = 0) -> int:
        """Return the number of batches that this rank yields from `start_position` to the end of the epoch."""
        if self.sample_count < self.world_size:
            raise ArgumentError(
                f"{self.world_size:,} ranks would share {format_count(self.sample_count, 'sample')}. "
                "Reduce `world_size` or `size`."
            )
        full_step_count, remainder = divmod(self.sample_count - start_position, self.step_size)
        if remainder == 0 or self.drop_last:
            return full_step_count
        last_batch_size = (self.rank + 1) * remainder // self.world_size - self.rank * remainder // self.world_size
        if last_batch_size == 0 and not self.pad_last_step:
            return full_step_count
        return full_step_count + 1

    def get_step_starts(self, start_position: int) -> range:
        """Return the first position of each step that this rank takes from `start_position` on."""
        return range(start_position, self.sample_count, self.step_size)[: self.count_steps(start_position)]

    def get_positions(self, step_starts: range) -> tuple[IntArray, list[int]]:
        """Return this rank's positions in these steps, and the number of them in each step."""
        starts = np.arange(step_starts.start, step_starts.stop, step_starts.step)
        min_step_size = self.world_size if self.pad_last_step else 0
        step_sizes = np.maximum(np.minimum(self.sample_count - starts, self.step_size), min_step_size)
        rank_offsets = self.rank * step_sizes // self.world_size
        batch_sizes = (self.rank + 1) * step_sizes // self.world_size - rank_offsets
        step_indices, batch_offsets = expand_counts(batch_sizes)
        positions = (starts + rank_offsets)[step_indices] + batch_offsets
        return positions % self.sample_count, batch_sizes.tolist()

    def get_padding_start(self) -> int:
        """Return the lowest step start at which this rank's batch is a repeated position. It has one sample then."""
        return self.sample_count - self.rank if self.pad_last_step else self.sample_count
