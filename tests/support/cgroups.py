"""Simulated cgroup hierarchies."""

from geoload.utils import resources

# The end of a line of /proc/self/mountinfo: the filesystem type, the source and the options.
CGROUP_V1 = "cgroup cgroup rw,cpu,cpuacct"
CGROUP_V2 = "cgroup2 cgroup2 rw"


def simulate_cgroups(monkeypatch, directory, membership, mount_root, filesystem, content_by_path):
    """Make geoload read its limits from files below `directory`.

    `membership` is the content of /proc/self/cgroup. The keys of `content_by_path` are relative to the mount point.
    """
    process_directory = directory / "proc"
    mount_point = directory / "cgroup"
    process_directory.mkdir()
    (process_directory / "cgroup").write_text(membership)
    (process_directory / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/a rw\n30 20 0:9 {mount_root} {mount_point} rw shared:4 - {filesystem}\n"
    )
    for relative_path, content in content_by_path.items():
        path = mount_point / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    monkeypatch.setattr(resources, "process_limits", resources.ProcessLimits(process_directory))
