"""Control over the limits of the backends, and over their detection of disk reads."""

from dataclasses import replace

from geoload.backends import policy
from geoload.backends.disk_monitor import DiskMonitor


def override_backend_policy(monkeypatch, **changes):
    """Replace fields of the `BackendPolicy` for the rest of the test."""
    monkeypatch.setattr(policy, "BACKEND_POLICY", replace(policy.get_backend_policy(), **changes))


def override_disk_activity(monkeypatch, *, is_busy):
    """Make shard readers treat the page cache as cold (`is_busy`) or as warm, whatever this machine reads."""
    monkeypatch.setattr(DiskMonitor, "is_busy", lambda self: is_busy)
