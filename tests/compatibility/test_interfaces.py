"""The OpenAPI document, metrics and `--json` keys of commit 95555f8 remain. Additions are allowed."""

import json

import pytest

from tests.compatibility import generate

PROSE_KEYS = {"description", "summary", "title", "examples", "version"}


def find_incompatibilities(released, current, location="", are_keys_names=False):
    """Return the location of each part of `released` that `current` lacks or changes, apart from prose."""
    if isinstance(released, dict) and isinstance(current, dict):
        locations = []
        for key, value in released.items():
            if key in PROSE_KEYS and not are_keys_names:
                continue
            if key not in current:
                locations.append(f"{location}/{key}")
                continue
            locations += find_incompatibilities(value, current[key], f"{location}/{key}", key == "properties")
        return locations
    if isinstance(released, list) and isinstance(current, list) and not location.endswith("/required"):
        return [
            f"{location}/{index}"
            for index, item in enumerate(released)
            if all(find_incompatibilities(item, candidate) for candidate in current)
        ]
    return [] if released == current else [location]


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        ({"operationId": "batch", "required": ["a"], "summary": "New prose", "added": 1}, []),
        ({"operationId": "read_batch", "required": ["a"]}, ["/operationId"]),
        ({"required": ["a", "b"]}, ["/operationId", "/required"]),
    ],
)
def test_comparison_allows_additions_and_prose_only(current, expected):
    assert find_incompatibilities({"operationId": "batch", "required": ["a"], "summary": "Prose"}, current) == expected


def test_service_keeps_its_openapi_document_and_metrics(fixtures):
    openapi, metrics = generate.collect_service_interface(fixtures / "packed-none.zarr")
    assert find_incompatibilities(json.loads((fixtures / "openapi.json").read_text()), openapi) == []
    assert set(json.loads((fixtures / "metrics.json").read_text())) - set(metrics) == set()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # from torch.export
def test_commands_keep_their_json_keys(fixtures, tmp_path):
    outputs = generate.collect_json_outputs(generate.write_labeled_series(tmp_path / "series"), tmp_path)
    for command, released_keys in json.loads((fixtures / "json-keys.json").read_text()).items():
        assert set(released_keys) - set(generate.list_keys(outputs[command])) == set(), command
