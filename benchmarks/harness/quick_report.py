"""The report of the quick benchmark, as a JSON document and as a Markdown table."""

import os
import platform
import statistics
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from benchmarks.cases.quick import CASES
from benchmarks.harness.paired_statistics import CONFIDENCE_LEVEL, SLOWER, classify_ratio, estimate_ratio

DIFFERENT_OUTPUT = "different output"
_LIBRARIES = ("numpy", "numba", "torch", "rasterio", "zarr", "numcodecs", "fastapi", "uvicorn")


@dataclass
class Measurements:
    """The results of one case on one revision, with one entry for each process."""

    checksums: list[int] = field(default_factory=list)
    seconds: list[list[float]] = field(default_factory=list)  # (process, round)


def create_report(revisions, measurements_by_case, threshold):
    """Return the JSON document of a run.

    `revisions` and each value of `measurements_by_case` are keyed by role: "head", after "base" in a comparison.
    """
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "revisions": {role: _describe_revision(revision) for role, revision in revisions.items()},
        "machine": _describe_machine(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "threshold": threshold,
        "confidence_level": CONFIDENCE_LEVEL,
        "cases": {name: _summarize_case(name, results, threshold) for name, results in measurements_by_case.items()},
    }


def list_failed_cases(report):
    """Return the names of the cases that are slower beyond their noise, or whose outputs differ."""
    return [name for name, case in report["cases"].items() if case["verdict"] in (SLOWER, DIFFERENT_OUTPUT)]


def format_table(report):
    """Return a Markdown table with a row for each case."""
    header = ["Case", *(f"{revision['name']}, ms" for revision in report["revisions"].values())]
    is_comparison = "base" in report["revisions"]
    if is_comparison:
        header += ["Time ratio", f"{report['confidence_level']:.0%} interval"]
    rows = [[*header, "Verdict"], ["---"] * (len(header) + 1)]
    for name, case in report["cases"].items():
        row = [name]
        for role in report["revisions"]:
            row.append(f"{1000 * case[role]['median_seconds']:,.1f}" if role in case else "unsupported")
        if "ratio" in case:
            lower_bound, upper_bound = case["ratio_interval"]
            row += [f"{case['ratio']:.3f}", f"{lower_bound:.3f} to {upper_bound:.3f}"]
        elif is_comparison:
            row += ["", ""]
        rows.append([*row, case["verdict"]])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _summarize_case(name, measurements_by_role, threshold):
    measurements_by_role = {role: results for role, results in measurements_by_role.items() if results.seconds}
    summary = {"description": CASES[name].description, "verdict": "measured" if measurements_by_role else "skipped"}
    distinct_checksums = set()
    for role, measurements in measurements_by_role.items():
        distinct_checksums.update(measurements.checksums)
        summary[role] = {
            "median_seconds": statistics.median(chain.from_iterable(measurements.seconds)),
            "seconds": measurements.seconds,
            "checksums": measurements.checksums,
        }
    if measurements_by_role.keys() == {"base", "head"}:
        estimate = estimate_ratio(measurements_by_role["base"].seconds, measurements_by_role["head"].seconds)
        summary["ratio"] = estimate.ratio
        summary["ratio_interval"] = [estimate.lower_bound, estimate.upper_bound]
        summary["verdict"] = classify_ratio(estimate, threshold)
    if len(distinct_checksums) > 1:
        summary["verdict"] = DIFFERENT_OUTPUT
    return summary


def _describe_revision(revision):
    return {
        "name": revision.name,
        "commit": revision.commit,
        "has_uncommitted_changes": revision.has_uncommitted_changes,
    }


def _describe_machine():
    cpu_info_lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu_models = [line.partition(":")[2].strip() for line in cpu_info_lines if line.startswith("model name")]
    return {
        "platform": platform.platform(),
        "cpu_model": cpu_models[0] if cpu_models else platform.machine(),
        "cpu_count": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    }
