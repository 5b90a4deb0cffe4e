"""Overrides for the limits and clocks of stores and of the cache."""

from dataclasses import replace

from geoload.cache import policy as cache_policy
from geoload.store import policy as store_policy


def override_store_policy(monkeypatch, **changes):
    """Replace fields of the `StorePolicy` until `monkeypatch` is undone."""
    monkeypatch.setattr(store_policy, "STORE_POLICY", replace(store_policy.STORE_POLICY, **changes))


def override_cache_policy(monkeypatch, **changes):
    """Replace fields of the `CachePolicy` until `monkeypatch` is undone."""
    monkeypatch.setattr(cache_policy, "CACHE_POLICY", replace(cache_policy.CACHE_POLICY, **changes))
