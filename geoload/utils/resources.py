"""The CPU and memory limits of this process: cgroups of version 1 and 2, resource limits and physical memory."""

import math
import mmap
import os
import resource
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath


class ProcessLimits:
    """The limits that Linux reports in `process_directory`. Those of cgroups are read once."""

    def __init__(self, process_directory: Path = Path("/proc/self")) -> None:
        self._process_directory = process_directory

    @cached_property
    def cpu_quota(self) -> float:
        """The lowest CPU quota of the process's cgroups and their ancestors, in cores, or infinity."""
        lowest_quota = math.inf
        for directory in self._list_cgroup_directories("cpu"):
            values = _read_integers(directory / "cpu.max")
            if not values:
                values = _read_integers(directory / "cpu.cfs_quota_us")
                values += _read_integers(directory / "cpu.cfs_period_us")
            if len(values) == 2:
                quota_microseconds, period_microseconds = values
                lowest_quota = min(lowest_quota, quota_microseconds / period_microseconds)
        return lowest_quota

    @cached_property
    def physical_memory_bytes(self) -> int:
        """The machine's memory, or the lowest memory limit of the process's cgroups and their ancestors."""
        limits = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE]
        for directory in self._list_cgroup_directories("memory"):
            limits += _read_integers(directory / "memory.max")
            limits += _read_integers(directory / "memory.limit_in_bytes")
        return min(limits)

    def read_mapped_bytes(self) -> int:
        """Return the size of the process's address space, or 0 if it is unknown."""
        page_counts = _read_integers(self._process_directory / "statm")
        if not page_counts:
            return 0
        return page_counts[0] * mmap.PAGESIZE

    def _list_cgroup_directories(self, controller: str) -> list[Path]:
        """Return the directories of the process's cgroups for `controller`, and of their visible ancestors."""
        cgroup_by_filesystem = {}
        for line in _read_text(self._process_directory / "cgroup").splitlines():
            _, controllers, cgroup_path = line.split(":", 2)
            if not controllers:
                cgroup_by_filesystem["cgroup2"] = PurePosixPath(cgroup_path)
            elif controller in controllers.split(","):
                cgroup_by_filesystem["cgroup"] = PurePosixPath(cgroup_path)
        directories = []
        for line in _read_text(self._process_directory / "mountinfo").split("\n"):
            if " - cgroup" not in line:
                continue
            _, _, _, mount_root, mount_point, *_, filesystem, _, options = line.split(" ")
            cgroup = cgroup_by_filesystem.get(filesystem)
            if cgroup is None or (filesystem == "cgroup" and controller not in options.split(",")):
                continue
            # A container mounts its own cgroup, and not the root of the hierarchy.
            for ancestor in (cgroup, *cgroup.parents):
                if ancestor.is_relative_to(mount_root):
                    directories.append(Path(mount_point, ancestor.relative_to(mount_root)))
        return directories


process_limits = ProcessLimits()


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity, the cgroup quota and `PYTHON_CPU_COUNT` all allow."""
    core_count = os.cpu_count() or 1  # `PYTHON_CPU_COUNT` overrides this value.
    if hasattr(os, "sched_getaffinity"):
        core_count = min(core_count, len(os.sched_getaffinity(0)))
    return math.ceil(min(core_count, process_limits.cpu_quota))


def read_free_address_space() -> float:
    """Return the number of bytes that this process can still map under `ulimit -v`, or infinity."""
    limit_bytes, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit_bytes == resource.RLIM_INFINITY:
        return math.inf
    return limit_bytes - process_limits.read_mapped_bytes()


def read_memory_limit() -> float:
    """Return an upper bound on the number of bytes that this process can allocate and use."""
    limit_bytes = min(process_limits.physical_memory_bytes, read_free_address_space())
    data_limit_bytes, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if data_limit_bytes == resource.RLIM_INFINITY:
        return limit_bytes
    return min(limit_bytes, data_limit_bytes)


def _read_integers(path: Path) -> list[int]:
    """Return the file's non-negative integers. The values "max" and -1, which mean no limit, are omitted."""
    return [int(word) for word in _read_text(path).split() if word.isdigit()]


def _read_text(path: Path) -> str:
    """Return the file's content, or an empty string if the file is absent or unreadable."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
