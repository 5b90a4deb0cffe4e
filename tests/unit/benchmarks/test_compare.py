"""The statistics, the order of rounds and the report of the quick benchmark."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from benchmarks.compare import measure_case
from benchmarks.harness.paired_statistics import estimate_ratio
from benchmarks.harness.quick_report import Measurements, create_report, format_table, list_failed_cases
from benchmarks.harness.revisions import Revision

REVISIONS = {"base": Revision("v1", "a" * 40, False, Path()), "head": Revision("working tree", "b" * 40, True, Path())}


def create_measurements(seconds_by_process, checksum=7):
    return Measurements([checksum] * len(seconds_by_process), [[seconds] * 3 for seconds in seconds_by_process])


def create_comparison(head_seconds, head_checksum=7):
    base = create_measurements([1.0] * len(head_seconds))
    head = create_measurements(head_seconds, head_checksum)
    return create_report(REVISIONS, {"tiles": {"base": base, "head": head}}, threshold=0.05)


def test_interval_is_students_t_on_the_log_ratios_of_process_pairs():
    actual = estimate_ratio([[1], [1], [1]], [[math.exp(0.1)], [math.exp(0.2)], [math.exp(0.3)]])
    margin = 4.303 * 0.1 / math.sqrt(3)
    assert actual == pytest.approx(np.exp([0.2, 0.2 - margin, 0.2 + margin]))


def test_pairing_cancels_drift_and_the_median_ignores_an_outlier():
    actual = estimate_ratio([[1, 2, 4], [3, 3, 3]], [[1.1, 2.2, 40], [3.3, 0.1, 3.3]])
    assert actual == pytest.approx([1.1, 1.1, 1.1])


def test_interval_covers_the_true_ratio_when_each_process_has_a_bias():
    generator = np.random.default_rng(0)
    process_bias = generator.normal(0, 0.05, (400, 2, 8, 1))
    round_noise = generator.normal(0, 0.02, (400, 2, 8, 6))
    estimates = [estimate_ratio(base, head) for base, head in np.exp(process_bias + round_noise).tolist()]
    coverage = np.mean([estimate.lower_bound <= 1 <= estimate.upper_bound for estimate in estimates])
    assert 0.92 < coverage < 0.98


@pytest.mark.parametrize(
    ("head_seconds", "expected_verdict", "expected_failures"),
    [
        ([0.5, 0.51, 0.5], "within threshold", []),
        ([1.03, 1.031, 1.03], "within threshold", []),
        ([0.9, 1.1, 1.3], "inconclusive", []),
        ([1.1, 1.11, 1.1], "slower", ["tiles"]),
    ],
)
def test_case_fails_only_if_slower_beyond_its_noise(head_seconds, expected_verdict, expected_failures):
    report = create_comparison(head_seconds)
    assert report["cases"]["tiles"]["verdict"] == expected_verdict
    assert list_failed_cases(report) == expected_failures


def test_faster_case_with_different_output_fails():
    report = create_comparison([0.5, 0.5], head_checksum=8)
    assert report["cases"]["tiles"]["verdict"] == "different output"
    assert list_failed_cases(report) == ["tiles"]


def test_report_is_json_with_commits_machine_versions_and_samples():
    report = json.loads(json.dumps(create_comparison([2.0, 2.0]), allow_nan=False))
    assert report["revisions"]["head"] == {"name": "working tree", "commit": "b" * 40, "has_uncommitted_changes": True}
    assert report["machine"]["cpu_count"] >= 1
    assert report["versions"]["numpy"] == np.__version__
    assert report["cases"]["tiles"]["head"] == {"median_seconds": 2, "seconds": [[2] * 3] * 2, "checksums": [7, 7]}
    assert format_table(report).splitlines()[-1] == "| tiles | 1,000.0 | 2,000.0 | 2.000 | 2.000 to 2.000 | slower |"


def test_report_of_one_revision_has_no_ratio():
    report = create_report({"head": REVISIONS["head"]}, {"tiles": {"head": create_measurements([1, 3])}}, 0.05)
    assert "ratio" not in report["cases"]["tiles"]
    assert list_failed_cases(report) == []
    assert format_table(report).splitlines()[-1] == "| tiles | 2,000.0 | measured |"


@pytest.mark.parametrize(
    ("head_seconds", "expected_row"),
    [
        ([1, 3], "| affine | unsupported | 2,000.0 |  |  | measured |"),
        ([], "| affine | unsupported | unsupported |  |  | skipped |"),
    ],
)
def test_case_that_a_revision_does_not_support_has_no_ratio_and_does_not_fail(head_seconds, expected_row):
    measurements = {"base": Measurements(), "head": create_measurements(head_seconds)}
    report = create_report(REVISIONS, {"affine": measurements}, threshold=0.05)
    assert format_table(report).splitlines()[-1] == expected_row
    assert list_failed_cases(report) == []


class FakeWorker:
    """Logs its rounds, and returns the length of the log as each duration."""

    def __init__(self, role, round_log):
        self._role = role
        self._round_log = round_log

    def start_case(self, case_name):
        pass

    def wait_for_checksum(self):
        return 7

    def measure_seconds(self):
        self._round_log.append(self._role)
        return len(self._round_log)

    def stop_case(self):
        pass


def test_revisions_alternate_in_going_first(monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)
    round_log = []
    workers = {role: FakeWorker(role, round_log) for role in REVISIONS}
    measurements = {role: Measurements() for role in REVISIONS}
    measure_case(workers, "tiles", 3, measurements)
    assert round_log == ["base", "head", "head", "base", "base", "head"]
    assert measurements == {"base": Measurements([7], [[1, 4, 5]]), "head": Measurements([7], [[2, 3, 6]])}
