"""The attributes of the exception classes."""

import pickle

from geoload.errors import TransientError


def test_pickled_error_keeps_its_attributes():
    error = pickle.loads(pickle.dumps(TransientError("busy", 3, path="/data/a.tif")))
    assert str(error) == "busy"
    assert error.retry_after == 3
    assert error.path == "/data/a.tif"
