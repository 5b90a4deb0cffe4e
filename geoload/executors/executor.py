"""The interface for running the parts of one job outside the calling process."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

type Job[Result] = Callable[[list[int]], Result]


class Executor(Protocol):
    """Runs a job over integer items, such as shard or pack indices. See `ForkExecutor` and `DaskExecutor`."""

    def run_job[Result](self, job: Job[Result], items: Sequence[int]) -> Iterator[Result]:
        """Call `job` on disjoint lists that together hold all `items`, and yield the results in order of completion.

        `job` and its results must be picklable. A call may be repeated if its worker is lost.
        """
        ...
