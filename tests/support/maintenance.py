"""Helpers for the tests of `geoload gc`, `geoload verify` and cache eviction."""

import json
from typing import NamedTuple

from typer.testing import CliRunner

from geoload.cli.main import app


class CommandResult(NamedTuple):
    exit_code: int
    report: dict


def run_json_command(*arguments):
    """Run a `geoload` command with `--json` in this process."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return CommandResult(result.exit_code, json.loads(result.stdout))


def get_directory_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def fill_cache(tileset):
    """Build the missing packs of the first layer, and return the number of tiles that were decoded."""
    return tileset.get_backend().files.fill_cache()
