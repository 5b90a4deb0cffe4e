"""`geoload gc` and `geoload verify`."""

import json

from geoload.cache.directory import Cache
from geoload.cache.eviction import CacheUsage, evict_entries, read_cache_limit
from geoload.cli.output import print_text
from geoload.errors import SourceError
from geoload.tileset.opening import open
from geoload.tileset.verify import VerifyResult, verify_tileset
from geoload.utils.disk import translate_write_errors
from geoload.utils.formatting import format_count, format_size
from geoload.utils.progress import show_progress
from geoload.utils.validation import parse_byte_count


def run_gc(limit: str | None, dry_run: bool, as_json: bool) -> None:
    """Shrink the cache to `limit`, or to its configured limit, and print what was freed."""
    cache = Cache.from_environment()
    max_bytes = read_cache_limit() if limit is None else parse_byte_count("--limit", limit)
    has_cache = cache.root.exists()
    if has_cache:
        with translate_write_errors(cache.root, "Run this as a user who may write the cache."):
            usage = evict_entries(cache, max_bytes, dry_run=dry_run)
    else:
        usage = CacheUsage(limit=max_bytes or 0, kept=0, in_use=0, freed=0, undeletable=0)
    if as_json:
        print(json.dumps({"path": str(cache.root)} | vars(usage)))
    elif has_cache:
        _print_cache_usage(cache, usage, dry_run)
    else:
        print_text(f"There is no cache at {cache.root}.")


def run_verify(source: list[str], as_json: bool) -> bool:
    """Verify the checksums of `source` and print the result. Return True if no corruption remains."""
    with show_progress() as progress:
        try:
            result = verify_tileset(open(source, progress=progress), progress)
        except SourceError as error:
            result = VerifyResult(faults=[str(error)])
    if as_json:
        print(json.dumps(vars(result)))
    else:
        _print_verify_result(result)
    return not result.faults


def _print_cache_usage(cache: Cache, usage: CacheUsage, dry_run: bool) -> None:
    verb = "Would free" if dry_run else "Freed"
    print_text(
        f"{verb} {format_size(usage.freed)} in {cache.root}, leaving {format_size(usage.kept)}, of which running jobs "
        f"use {format_size(usage.in_use)}. The limit is {format_size(usage.limit)}."
    )
    if usage.undeletable:
        print_text(f"You may not delete {format_size(usage.undeletable)} more. Let its owner run `geoload gc`.")


def _print_verify_result(result: VerifyResult) -> None:
    for message in result.repaired:
        print_text(f"Rebuilt: {message}")
    for message in result.faults:
        print_text(f"Fault: {message}")
    if result.faults:
        print_text(f"Checked {format_count(result.shards, 'shard')}: {format_count(len(result.faults), 'fault')}.")
    elif result.shards:
        print_text(f"Checked {format_count(result.shards, 'shard')}: all are intact.")
    else:
        print_text("No tile of this source is cached.")
