"""The quick benchmark: time each interface of geoload on generated imagery, for one revision or two side by side.

Without arguments it measures the working tree. With BASE it compares the working tree, or HEAD, with that commit. The
exit status is 1 if the outputs of a case differ, or if the confidence interval of its time ratio lies entirely above
the threshold. An interval that contains the threshold is inconclusive: run that case again with more --pairs.
"""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.cases.quick import CASES
from benchmarks.harness.case_worker import run_worker
from benchmarks.harness.quick_inputs import ensure_inputs
from benchmarks.harness.quick_report import Measurements, create_report, format_table, list_failed_cases
from benchmarks.harness.revisions import prepare_commit, prepare_working_tree

_DEFAULT_PAIR_COUNT = 8
_TIME_LIMIT_SECONDS = 540  # On a slow machine, a run without --pairs stops early to stay within it.
_SETTLING_SECONDS = 0.01  # Lets the threads of the previous round go idle.


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("base", nargs="?", metavar="BASE", help="the commit to compare with")
    parser.add_argument("head", nargs="?", metavar="HEAD", help="the commit to measure (default: the working tree)")
    parser.add_argument("--only", metavar="COMMIT", help="measure this commit, with no comparison")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help="%(choices)s")
    parser.add_argument("--output", type=Path, help="write the report to this JSON file")
    parser.add_argument("--pairs", type=int, help="pairs of processes (default: 8, or as many as fit in 9 minutes)")
    parser.add_argument("--rounds", type=int, help="rounds for each pair (default: 2 to 6, depending on the case)")
    parser.add_argument("--threshold", type=float, default=0.05, help="the accepted slowdown (default: %(default)s)")
    parser.add_argument(
        "--work-directory", type=Path, help="keep the imagery, commits and compiled kernels here for the next run"
    )
    arguments = parser.parse_args()
    if arguments.only and arguments.base:
        parser.error("--only cannot be combined with BASE.")
    if arguments.pairs is not None and arguments.pairs < 2:
        parser.error(f"--pairs is {arguments.pairs}. A confidence interval needs at least 2.")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error(f"--rounds is {arguments.rounds}. Pass at least 1.")
    if arguments.output and not arguments.output.parent.is_dir():
        parser.error(f"The directory of --output, {arguments.output.parent}, does not exist.")
    return arguments


def prepare_revisions(arguments, commits_directory):
    """Return the revisions by role: "head", after "base" in a comparison."""
    revisions = {}
    if arguments.base:
        revisions["base"] = prepare_commit(arguments.base, commits_directory)
    head_name = arguments.only or arguments.head
    revisions["head"] = prepare_commit(head_name, commits_directory) if head_name else prepare_working_tree()
    return revisions


def measure_cases(revisions, inputs, scratch_directory, arguments, deadline):
    """Return the `Measurements` by case and role.

    Each pair has new processes and new caches, because their placement in memory biases all of their rounds. After
    two pairs, no pair starts that would end after `deadline`.
    """
    measurements_by_case = {name: {role: Measurements() for role in revisions} for name in arguments.cases}
    pair_count = arguments.pairs or _DEFAULT_PAIR_COUNT
    for pair_index in range(pair_count):
        start_time = time.monotonic()
        roles = sorted(revisions, reverse=pair_index % 2 == 1)
        with ExitStack() as stack:
            workers = {
                role: stack.enter_context(run_worker(revisions[role], inputs, scratch_directory / role))
                for role in roles
            }
            for name, measurements in measurements_by_case.items():
                measure_case(workers, name, arguments.rounds or CASES[name].round_count, measurements)
        pair_seconds = time.monotonic() - start_time
        print(f"Pair {pair_index + 1} of {pair_count} took {pair_seconds:.0f} s.", file=sys.stderr, flush=True)
        if pair_index > 0 and time.monotonic() + pair_seconds > deadline:
            break
    return measurements_by_case


def measure_case(workers, case_name, round_count, measurements_by_role):
    """Append the results of one pair of workers to `measurements_by_role`. Their order alternates between rounds."""
    for worker in workers.values():
        worker.start_case(case_name)
    roles = []  # whose revisions support the case
    for role, worker in workers.items():
        checksum = worker.wait_for_checksum()
        if checksum is not None:
            roles.append(role)
            measurements_by_role[role].checksums.append(checksum)
            measurements_by_role[role].seconds.append([])
    os.sync()  # The writeback of new caches would disturb the rounds.
    for _ in range(round_count):
        for role in roles:
            time.sleep(_SETTLING_SECONDS)
            measurements_by_role[role].seconds[-1].append(workers[role].measure_seconds())
        roles.reverse()
    for worker in workers.values():
        worker.stop_case()


def main():
    arguments = parse_arguments()
    deadline = math.inf if arguments.pairs else time.monotonic() + _TIME_LIMIT_SECONDS
    with tempfile.TemporaryDirectory(prefix="geoload-compare-") as temp_directory:
        work_directory = (arguments.work_directory or Path(temp_directory)).resolve()
        revisions = prepare_revisions(arguments, work_directory / "geoload-commits")
        inputs = ensure_inputs(work_directory / "geoload-inputs")
        measurements_by_case = measure_cases(revisions, inputs, Path(temp_directory), arguments, deadline)
    report = create_report(revisions, measurements_by_case, arguments.threshold)
    print(format_table(report))
    if arguments.output:
        arguments.output.write_text(json.dumps(report, indent=2) + "\n")
    failed_cases = list_failed_cases(report)
    if failed_cases:
        raise SystemExit(f"These cases failed: {', '.join(failed_cases)}.")


if __name__ == "__main__":
    main()
