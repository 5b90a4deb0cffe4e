"""HTTP requests that do not use geoload's client."""

import urllib3


def send_request(url, method=None, **options):
    """Send one request without retries. The default method is POST if there is a body, and otherwise GET."""
    if method is None:
        method = "POST" if "json" in options or "body" in options else "GET"
    with urllib3.PoolManager(retries=False) as pool:
        return pool.request(method, url, **options)
