"""Reading the logs of samples that the training jobs of the tests write, one for each rank."""

import json


def read_rank_log(directory, rank):
    """Return [epoch, scene indices, origins] for each step that `rank` has logged. A partial last line is ignored."""
    path = directory / f"rank{rank}.log"
    if not path.exists():
        return []
    *complete_lines, _ = path.read_text().split("\n")
    return [json.loads(line) for line in complete_lines]
