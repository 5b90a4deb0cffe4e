"""Short, seeded runs of `benchmarks.trials`, each of which exits with an error on any failure."""

import re
import subprocess
import sys

from benchmarks.trials.spec import check_spec
from tests.support.sample_data import REPOSITORY_ROOT


def run_trial(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.trials.{name}", *map(str, arguments)]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stderr
    return result.stdout


def can_create_mount_namespace():
    return subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode == 0


def test_pixels_are_correct_after_kills_a_full_disk_and_eviction():
    trials = ["kills", "gc"]
    if can_create_mount_namespace():
        trials.append("disk")
    report = run_trial("faults", "--kills", 4, "--rounds", 2, "--side", 800, "--trials", *trials)
    assert len(report.splitlines()) == len(trials)
    assert "1 of serving" in report


def test_64_concurrent_clients_receive_correct_pixels():
    report = run_trial("soak", "--seconds", 1, "--rounds", 0, "--side", 300)
    assert re.search(r"\| 64, for 1 s \| [1-9]", report)


def test_enormous_files_and_requests_are_rejected_under_a_memory_limit():
    assert run_trial("refusals").count("| A ") == 12


def test_responses_conform_to_the_openapi_specification(labeled_series_config, serve_source, tmp_path):
    result = check_spec(serve_source(labeled_series_config), tmp_path, example_count=8, seed=0)
    assert result.returncode == 0, result.stdout
    assert int(re.search(r"Tested: (\d+)", result.stdout)[1]) >= 16
