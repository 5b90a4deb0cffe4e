"""Fixtures for the tests of the service."""

import pytest


@pytest.fixture
def dataset_url(imagery_directory, serve_source):
    """Return the URL at which the shared server serves `imagery`."""
    return serve_source(imagery_directory)
