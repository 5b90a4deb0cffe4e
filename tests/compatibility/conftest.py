import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def fixtures(tmp_path_factory):
    """Return the directory of the unpacked fixtures, which tests must not modify."""
    directory = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), directory)
    return directory
