"""Run schemathesis against a local server's OpenAPI specification."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from examples.serving import run_service
from examples.synthetic import write_scenes

# `positive_data_acceptance` is omitted: a request that fits the schema may still name a band that the dataset lacks.
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)
_MIN_EXAMPLES_FOR_COVERAGE = 100  # The coverage phase is too slow for a short run.


def check_spec(dataset_url, work_directory, example_count, seed):
    """Send up to `example_count` generated requests to each route, and return schemathesis's completed process."""
    server_url, _, dataset_name = dataset_url.rpartition("/datasets/")
    (work_directory / "schemathesis.toml").write_text(f'[parameters]\n"path.name" = {json.dumps(dataset_name)}\n')
    phases = ["examples", "fuzzing"]
    if example_count >= _MIN_EXAMPLES_FOR_COVERAGE:
        phases.append("coverage")
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server_url}/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--phases", ",".join(phases), "--suppress-health-check", "all"]
    command += ["--max-examples", str(example_count), "--seed", str(seed), "--request-timeout", "60", "--no-color"]
    return subprocess.run(command, cwd=work_directory, capture_output=True, text=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="any source (default: generated scenes)")
    parser.add_argument("--examples", type=int, default=500, help="requests for each route")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="geoload-spec-") as temp_directory:
        os.environ["GEOLOAD_CACHE"] = temp_directory
        work_directory = Path(temp_directory)
        source = arguments.source or write_scenes(work_directory / "imagery", scene_count=2, size=600)
        with run_service(source) as url:
            result = check_spec(url, work_directory, arguments.examples, arguments.seed)
    print(result.stdout, result.stderr)
    sys.exit(result.returncode)


if __name__ == "__main__":
    main()
