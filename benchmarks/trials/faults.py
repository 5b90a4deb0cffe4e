"""Kill geoload at random moments, fill its disk, and evict its cache while it runs. Then check every pixel."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import geoload
from benchmarks.trials.jobs import HANG_TIMEOUT_SECONDS, start_job, wait_for_success
from benchmarks.trials.kills import run_kill_trial
from benchmarks.trials.reference import ReferenceImagery
from geoload.cache.directory import Cache
from geoload.cache.eviction import evict_entries
from geoload.tileset.export.store_writer import write_store

_TRIALS = ("kills", "disk", "gc")
_GC_PROCESS_COUNT = 8
_NAMESPACE_VARIABLE = "GEOLOAD_TRIAL_HAS_MOUNT_NAMESPACE"


def run_disk_trial(reference, work_directory):
    """Write to a small tmpfs that another file fills once tiling has begun. This needs a private mount namespace."""
    mount_point = work_directory / "disk"
    mount_point.mkdir()
    filler_path = mount_point / "filler"
    disk_bytes = 4 * sum(pixels.data.nbytes for pixels in reference.pixels)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={disk_bytes}", "trial", mount_point], check=True)

    def fill_disk(stage, completed_count, total_count):
        if stage == "tiles" and completed_count and not filler_path.exists():
            with suppress(OSError), filler_path.open("wb") as file:
                file.write(bytes(shutil.disk_usage(mount_point).free))

    def tile_into_cache(output_path, progress):
        tileset = geoload.open(reference.source, cache=output_path)
        tileset.get_backend().files.fill_cache(1, progress)
        return tileset

    def tile_into_store(output_path, progress):
        write_store(geoload.open(reference.source), output_path, threads=1, progress=progress)
        return geoload.open(output_path)

    try:
        for job, output_path in ((tile_into_cache, mount_point / "cache"), (tile_into_store, mount_point / "store")):
            try:
                job(output_path, fill_disk)
            except geoload.GeoloadError as error:
                if "No space left" not in str(error):
                    raise
            else:
                raise SystemExit("Tiling finished before the disk was full.")
            filler_path.unlink()
            reference.check_all_scenes(job(output_path, lambda *arguments: None))
            shutil.rmtree(output_path)
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
    print("A full disk under the cache and under a store: the error names the cause, and the next run finished.")


def run_gc_trial(reference, round_count, seed):
    """Evict everything from a cache repeatedly, while several processes fill and read it."""
    cache = Cache.from_environment()
    shutil.rmtree(cache.root, ignore_errors=True)
    cache.root.mkdir()
    generators = np.random.default_rng(seed).spawn(_GC_PROCESS_COUNT)
    jobs = [start_job(_read_random_scenes, reference, round_count, generator) for generator in generators]
    eviction_count = 0
    freed_bytes = 0
    deadline = time.monotonic() + HANG_TIMEOUT_SECONDS + 10 * round_count
    while any(job.is_alive() for job in jobs) and time.monotonic() < deadline:
        freed_bytes += evict_entries(cache, 0).freed
        eviction_count += 1
        time.sleep(0.005)
    for job in jobs:
        wait_for_success(job)
    final_usage = evict_entries(cache, 0)
    if final_usage.kept:
        raise SystemExit(f"gc kept {final_usage.kept:,} bytes that no job uses.")
    print(
        f"{len(jobs)} processes filled one cache {round_count} times each during {eviction_count:,} collections, which "
        f"freed {(freed_bytes + final_usage.freed) / 1e6:,.0f} MB: no wrong pixel, and no running job lost a pack."
    )


def _read_random_scenes(reference, round_count, generator):
    for scene_index in generator.integers(len(reference.paths), size=round_count).tolist():
        tileset = geoload.open(reference.paths[scene_index])
        reference.check_scene(tileset, tileset.scenes.ids[0], scene_index)
        time.sleep(generator.uniform(0, 0.05))
        if tileset.get_backend().files.fill_cache():
            raise SystemExit("A running job lost a pack.")
        del tileset  # This releases its packs for eviction.
        time.sleep(generator.uniform(0, 1))


def _restart_in_mount_namespace():
    command = ["unshare", "--map-root-user", "--mount", sys.executable, "-m", __spec__.name, *sys.argv[1:]]
    os.execvpe(command[0], command, os.environ | {_NAMESPACE_VARIABLE: "1"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="a directory of GeoTIFFs that fit in memory (default: generated)")
    parser.add_argument("--trials", nargs="+", choices=_TRIALS, default=_TRIALS)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=30, help="reads by each process of the gc trial")
    parser.add_argument("--side", type=int, default=1024, help="the height and width of generated scenes")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if "disk" in arguments.trials and not os.environ.get(_NAMESPACE_VARIABLE):
        _restart_in_mount_namespace()
    with tempfile.TemporaryDirectory(prefix="geoload-faults-") as temp_directory:
        work_directory = Path(temp_directory)
        os.environ["GEOLOAD_CACHE"] = str(work_directory / "cache")
        reference = ReferenceImagery(arguments.source, work_directory, arguments.side)
        reference.check_all_scenes(geoload.open(reference.source))  # This loads the kernels before any fork.
        if "kills" in arguments.trials:
            run_kill_trial(reference, work_directory, arguments.kills, arguments.seed)
        if "disk" in arguments.trials:
            run_disk_trial(reference, work_directory)
        if "gc" in arguments.trials:
            run_gc_trial(reference, arguments.rounds, arguments.seed)


if __name__ == "__main__":
    main()
