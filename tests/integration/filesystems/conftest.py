"""The file server of the tests of remote sources."""

import pytest

from tests.support.file_servers import run_file_server
from tests.support.retries import use_retry_timing


@pytest.fixture
def file_server(tmp_path):
    """Serve an empty directory. Requests to a host that has never responded are retried only briefly."""
    directory = tmp_path / "site"
    directory.mkdir()
    with use_retry_timing(first_response_timeout_seconds=0.2), run_file_server(directory) as server:
        yield server
