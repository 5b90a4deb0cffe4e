"""Tracking the epoch of each iteration over a stream, across `DataLoader` workers and successive streams.

An iteration is one loop over a stream. A peek is an iteration that ends after its first batch.
"""

from torch.utils.data import get_worker_info

from geoload.errors import ArgumentError
from geoload.training.shared_memory import SharedInts
from geoload.utils.hashing import hash_text

_MAX_WORKER_COUNT = 1024
_MAX_REPEATED_PEEKS = 8
_UNSET = -1
_TOKEN_BITS = 32
_WORKER_FLAG = 1  # This bit is set in the token of every worker. The token of the main process is 0.


class EpochHistory:
    """The epoch at which a new stream starts. A dataset has one for each rank, world size, `shuffle` and batch size."""

    def __init__(self, epoch: int) -> None:
        self._next_epoch = SharedInts([epoch])  # A DataLoader worker may record the iteration.
        self._peek_count = 0

    def get_next_epoch(self) -> int:
        return int(self._next_epoch.values[0])

    def set_next_epoch(self, epoch: int) -> None:
        self._next_epoch.values[0] = epoch
        self.reset_peek_count()

    def reset_peek_count(self) -> None:
        self._peek_count = 0

    def record_peek(self) -> int:
        """Count an iteration that has not advanced the epoch yet, and return how many epochs it must run ahead.

        The result is 0 unless a loop keeps taking only the first batch, which must not stay the same indefinitely.
        """
        self._peek_count += 1
        return max(0, self._peek_count - _MAX_REPEATED_PEEKS)


class DatasetEpochs:
    """The epoch that was set on a dataset, and the histories of the streams over it."""

    def __init__(self) -> None:
        self._epoch = SharedInts([_UNSET])
        self._histories: dict[tuple[int, int, bool, int], EpochHistory] = {}

    def get_epoch(self) -> int | None:
        """Return the argument of the latest `set_epoch` call, or None if there was none."""
        epoch = int(self._epoch.values[0])
        return None if epoch == _UNSET else epoch

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the dataset, and of all streams that are created afterwards."""
        self._epoch.values[0] = epoch
        for history in self._histories.values():
            history.set_next_epoch(epoch)

    def get_history(self, rank: int, world_size: int, shuffle: bool, batch_size: int) -> EpochHistory:
        """Return the history that all streams with these arguments share."""
        key = (rank, world_size, shuffle, batch_size)
        if key not in self._histories:
            self._histories[key] = EpochHistory(self.get_epoch() or 0)
        return self._histories[key]


class EpochCounter:
    """Counts the iterations over a stream, so that all workers of one iteration agree on its epoch without a lock.

    Each worker publishes one integer. Its high bits are the number of the latest iteration that the worker began,
    from 1. Its low `_TOKEN_BITS` are a token that all workers of that iteration compute alike.
    """

    def __init__(self, epoch: int) -> None:
        self._first_epoch = SharedInts([epoch])
        self._worker_records = SharedInts([0] * _MAX_WORKER_COUNT)
        self._iterator_count = 0  # Each process counts separately. Persistent workers keep their base seed.

    @property
    def iteration_count(self) -> int:
        """The number of iterations that have begun."""
        return int(self._worker_records.values.max()) >> _TOKEN_BITS

    @property
    def next_epoch(self) -> int:
        """The epoch of the next iteration."""
        return int(self._first_epoch.values[0]) + self.iteration_count

    @property
    def is_in_workers(self) -> bool:
        """Whether `DataLoader` workers ran the latest iteration."""
        return bool(self._worker_records.values.max() & _WORKER_FLAG)

    def set_next_epoch(self, epoch: int) -> None:
        self._first_epoch.values[0] = epoch - self.iteration_count

    def create_token(self) -> int:
        """Return the token for `begin_iteration`. Call it for every iterator, even one that yields no batch."""
        worker = get_worker_info()
        if worker is None:
            return 0
        if worker.num_workers > _MAX_WORKER_COUNT:
            raise ArgumentError(
                f"num_workers is {worker.num_workers:,}, and a TileStream takes at most {_MAX_WORKER_COUNT:,} "
                "workers. Reduce `num_workers`."
            )
        self._iterator_count += 1
        # A user who seeds torch before each epoch repeats the base seed, but the count at launch still differs.
        base_seed = worker.seed - worker.id
        iteration_count_at_launch = self._worker_records.launch_values.max() >> _TOKEN_BITS
        token = hash_text(f"{base_seed} {iteration_count_at_launch} {self._iterator_count}") % (1 << _TOKEN_BITS)
        return token | _WORKER_FLAG

    def begin_iteration(self, token: int) -> int:
        """Begin an iteration, or join the one that another worker began with `token`, and return its epoch."""
        worker = get_worker_info()
        worker_id = worker.id if worker else 0
        records = self._worker_records.values.copy()
        latest_number = int(records.max()) >> _TOKEN_BITS
        is_token_latest = token != 0 and (records == (latest_number << _TOKEN_BITS | token)).any()
        has_begun_latest = records[worker_id] >> _TOKEN_BITS == latest_number
        iteration_number = latest_number if is_token_latest and not has_begun_latest else latest_number + 1
        self._worker_records.values[worker_id] = iteration_number << _TOKEN_BITS | token
        return int(self._first_epoch.values[0]) + iteration_number - 1


class ResumePoint:
    """The position of a loaded checkpoint. It applies to one iteration, and only if that has the checkpoint's epoch."""

    def __init__(self) -> None:
        self._state = SharedInts([_UNSET, _UNSET, 0])

    def set_position(self, iteration_index: int, epoch: int, position: int) -> None:
        self._state.values[:] = (iteration_index, epoch, position)

    def get_position(self, iteration_index: int, epoch: int) -> int | None:
        """Return the position in the epoch at which this iteration resumes, or None if no checkpoint applies."""
        loaded_iteration_index, loaded_epoch, position = self._state.values.tolist()
        if loaded_iteration_index != iteration_index or loaded_epoch != epoch:
            return None
        return int(position)
