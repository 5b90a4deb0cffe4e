"""Paths of the repository and of the public sample imagery beside it."""

import os
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
SAMPLE_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"


def skip_unless_in_ci(reason):
    """Skip the test for a missing prerequisite, or fail it if `CI` is set."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def get_sample_path(relative_path):
    if not SAMPLE_DATA_DIRECTORY.is_dir():
        skip_unless_in_ci(f"the sample imagery is not at {SAMPLE_DATA_DIRECTORY}")
    return SAMPLE_DATA_DIRECTORY / relative_path
