"""The number of cores that a process may use."""

import os
import sys

import pytest

from geoload.utils.resources import count_usable_cores
from tests.support.cgroups import CGROUP_V1, CGROUP_V2, simulate_cgroups
from tests.support.processes import run_python

CPU_COUNT = 64


@pytest.mark.parametrize(
    ("membership", "mount_root", "filesystem", "files", "expected"),
    [
        ("0::/", "/", CGROUP_V2, {"cpu.max": "max 100000"}, CPU_COUNT),
        ("0::/", "/", CGROUP_V2, {"cpu.max": "250000 100000"}, 3),
        ("0::/", "/", CGROUP_V2, {"cpu.max": "10000 100000"}, 1),
        ("0::/job/step", "/", CGROUP_V2, {"job/cpu.max": "200000 100000", "job/step/cpu.max": "900000 100000"}, 2),
        ("3:cpu,cpuacct:/", "/", CGROUP_V1, {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, CPU_COUNT),
        (
            "3:cpu,cpuacct:/pod/a\n2:cpuset:/b",
            "/pod/a",
            CGROUP_V1,
            {"cpu.cfs_quota_us": "40", "cpu.cfs_period_us": "10"},
            4,
        ),
        ("3:cpu,cpuacct:/a/b", "/", CGROUP_V1, {"a/cpu.cfs_quota_us": "50", "a/cpu.cfs_period_us": "10"}, 5),
        ("", "/", CGROUP_V2, {}, CPU_COUNT),
    ],
)
def test_cgroup_quota_bounds_core_count(monkeypatch, tmp_path, membership, mount_root, filesystem, files, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: CPU_COUNT)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(CPU_COUNT)))
    simulate_cgroups(monkeypatch, tmp_path, membership, mount_root, filesystem, files)
    assert count_usable_cores() == expected


@pytest.mark.skipif(sys.version_info < (3, 13), reason="Python 3.13 introduced PYTHON_CPU_COUNT")
def test_python_cpu_count_bounds_core_count():
    code = "from geoload.utils.resources import count_usable_cores; print(count_usable_cores())"
    assert run_python(code, PYTHON_CPU_COUNT="1") == "1"
