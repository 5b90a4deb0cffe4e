"""The source trees that the quick benchmark measures: commits, and the working tree."""

import compileall
import io
import subprocess
import tarfile
from pathlib import Path
from typing import NamedTuple

REPOSITORY_DIRECTORY = Path(__file__).resolve().parents[2]
_PACKAGE_PATHS = ("geoload", "service")


class Revision(NamedTuple):
    name: str  # as the user typed it
    commit: str
    has_uncommitted_changes: bool
    directory: Path


def prepare_working_tree():
    """Compile the bytecode of the working tree, and return it as a `Revision`."""
    has_changes = bool(_run_git("status", "--porcelain", "--", *_PACKAGE_PATHS))
    _compile_bytecode(REPOSITORY_DIRECTORY)
    return Revision("working tree", _resolve_commit("HEAD"), has_changes, REPOSITORY_DIRECTORY)


def prepare_commit(name, parent_directory):
    """Extract and compile the commit `name` under `parent_directory`, unless it is there, and return a `Revision`."""
    commit = _resolve_commit(name)
    directory = parent_directory / commit
    if not directory.exists():
        temp_directory = directory.with_suffix(".partial")
        with tarfile.open(fileobj=io.BytesIO(_run_git("archive", commit, *_PACKAGE_PATHS))) as archive:
            archive.extractall(temp_directory, filter="data")
        temp_directory.rename(directory)
    _compile_bytecode(directory)
    return Revision(name, commit, False, directory)


def _resolve_commit(name):
    return _run_git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").decode().strip()


def _compile_bytecode(directory):
    for package_path in _PACKAGE_PATHS:
        compileall.compile_dir(directory / package_path, quiet=1)


def _run_git(*arguments):
    result = subprocess.run(["git", *arguments], cwd=REPOSITORY_DIRECTORY, capture_output=True)
    if result.returncode != 0:
        raise SystemExit(f"`git {' '.join(arguments)}` failed: {result.stderr.decode().strip()}")
    return result.stdout
