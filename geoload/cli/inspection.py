"""`geoload init`, `geoload check` and `geoload preview`. Each imports only its part of `geoload.inspection`."""

import json
import re
from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING

from geoload.cli.options import split_names
from geoload.cli.output import print_text
from geoload.errors import ArgumentError
from geoload.filesystems.urls import is_url, redact_url
from geoload.tileset.opening import open
from geoload.utils.disk import translate_write_errors
from geoload.utils.formatting import format_count, format_list
from geoload.utils.paths import make_absolute
from geoload.utils.progress import show_progress

if TYPE_CHECKING:
    from geoload.inspection.check_report import CheckReport

_MAX_PRINTED_ITEM_COUNT = 50
_RASTER_PATH_PATTERN = re.compile(r"\S+\.(tiff?|jp2)\b", re.IGNORECASE)


def run_init(directory: str, output: str | None, as_json: bool) -> None:
    """Write a config for `directory` to a new file, and print what was guessed and what is undecided."""
    from geoload.inspection.init.generator import generate_config

    if not is_url(directory):
        directory = str(make_absolute(directory))
    directory_name = redact_url(directory).rstrip("/").rpartition("/")[2] or "dataset"
    path = make_absolute(output or f"{directory_name}.yaml")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ArgumentError(f"{path}: a config's name must end in .yaml or .yml. Pass such a name to -o.", path=path)
    if path.exists():
        raise ArgumentError(f"{path}: exists already. Delete it, or choose another name with -o.", path=path)
    with show_progress() as progress:
        template = generate_config(directory, path, progress)
    with translate_write_errors(path, "Choose another path with -o."), path.open("x", encoding="utf-8") as file:
        file.write(template.format_yaml())

    decisions = template.list_decisions()
    if as_json:
        report = {
            "config": str(path),
            "guessed": template.list_guesses(),
            "decide": decisions + template.notes,
            "optional": template.list_suggestions(),
        }
        print(json.dumps(report, indent=2))
        return
    print_text(f"Wrote {path}.")
    _print_list("Guessed", template.list_guesses())
    _print_list("For you to decide", decisions)
    _print_list("Notes", template.notes)
    _print_list("Optional", template.list_suggestions())
    if decisions:
        print_text("\nThe config does not load until you have replaced each DECIDE with a value.")
    print_text("\nThen run `geoload check` and `geoload preview` on it.")


def run_check(source: list[str], as_json: bool) -> bool:
    """Check `source` and print the report. Return True if it has no error."""
    from geoload.inspection.check import check_source

    with show_progress() as progress:
        report = check_source(source, progress)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        _print_check_report(report)
    return not report.faults


def run_preview(source: list[str], output: str | None, count: int, size: int | None, bands: str | None) -> None:
    """Write a preview of `source`, by default to a file that is named after the dataset."""
    from geoload.inspection.preview import write_preview

    with show_progress() as progress:
        tileset = open(source, progress=progress)
    path = make_absolute(output or re.sub(r"[^\w.-]+", "-", tileset.name) + "-preview.png")
    write_preview(tileset, path, count, size, split_names(bands))
    print_text(f"Wrote {path}.")


def _print_check_report(report: "CheckReport") -> None:
    print_text(f"Read {format_count(report.scenes, 'scene')}.")
    for name, layer in report.layers.items():
        adjective = "valid" if layer.kind == "image" else "labeled"
        print_text(f"\nLayer {name}: {layer.valid_share:.1%} of pixels are {adjective}.")
        if layer.classes:
            _print_class_balance(layer.classes, "pixels", sum(layer.classes.values()))
    if report.labels:
        print_text("\nScene labels:")
        _print_class_balance(report.labels, "scenes", report.scenes)
    _print_list("Notes", report.notes)
    if report.faults:
        _print_list(format_count(len(report.faults), "fault"), _merge_similar_errors(report.faults), truncate=False)
    else:
        print_text("\nNo faults.")


def _merge_similar_errors(messages: list[str]) -> list[str]:
    """Merge the messages that differ only in a raster's path into the first of them, followed by the other paths."""
    paths_by_context: dict[tuple[str, str], list[str]] = defaultdict(list)
    for message in messages:
        match = _RASTER_PATH_PATTERN.search(message)
        if match:
            paths_by_context[message[: match.start()], message[match.end() :]].append(match[0])
        else:
            paths_by_context[message, ""].append("")
    merged_messages = []
    for (prefix, suffix), (first_path, *other_paths) in paths_by_context.items():
        message = prefix + first_path + suffix
        if other_paths:
            message += f"\n  The same for {format_list(other_paths, 3)}."
        merged_messages.append(message)
    return merged_messages


def _print_list(title: str, items: list[str], truncate: bool = True) -> None:
    """Print `items` under `title`, or nothing if there are none."""
    if not items:
        return
    printed_items = items[:_MAX_PRINTED_ITEM_COUNT] if truncate else items
    print_text(f"\n{title}:")
    for item in printed_items:
        print_text(f"- {item}")
    if len(items) > len(printed_items):
        print_text(f"- and {len(items) - len(printed_items):,} more, which --json lists")


def _print_class_balance(count_by_class: dict[str, int], unit: str, total_count: int) -> None:
    for class_id, (name, count) in enumerate(list(count_by_class.items())[:_MAX_PRINTED_ITEM_COUNT]):
        is_named_by_id = name.lstrip("-").isdigit()
        label = name if is_named_by_id else f"{class_id} {name}"
        print_text(f"  {count / max(total_count, 1):6.1%} {count:>14,} {unit}  {label}")
    if len(count_by_class) > _MAX_PRINTED_ITEM_COUNT:
        print_text(f"  and {len(count_by_class) - _MAX_PRINTED_ITEM_COUNT:,} more, which --json lists")
