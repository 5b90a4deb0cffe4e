"""Ctrl-C during a finalizer, where Python would discard the `KeyboardInterrupt`."""

import signal
import sys
import time
import weakref

import pytest

import geoload
from tests.support.imagery import create_noise, write_raster


@pytest.fixture(autouse=True)
def interrupt_handler():
    """Set the default handler explicitly, because a background job inherits an ignored SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture
def scene_path(tmp_path):
    return write_raster(tmp_path / "a.tif", create_noise((2, 256, 1024)))


def test_interrupt_during_finalizer_ends_loop(scene_path):
    stream = geoload.TileStream(geoload.TileDataset(scene_path, size=8, normalize="raw"), batch_size=1)
    batch_count = 0
    with pytest.raises(KeyboardInterrupt):
        for batch in stream:
            batch_count += 1
            weakref.finalize(batch["image"].clone(), signal.raise_signal, signal.SIGINT)
            time.sleep(0)
    assert batch_count == 1


def test_other_exceptions_in_finalizers_reach_previous_hook(scene_path, monkeypatch):
    exception_types = []
    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: exception_types.append(unraisable.exc_type))
    weakref.finalize(geoload.TileDataset(scene_path, normalize="raw")[0]["image"], int, "x")
    assert exception_types == [ValueError]
