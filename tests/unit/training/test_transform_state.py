"""The digest of a transform's state, which must change exactly when that state does."""

import collections
import dataclasses
import enum
import functools
import logging
import mmap
import multiprocessing.managers
import random
import sys
import threading
import types
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from geoload.training.policy import TransformPolicy
from geoload.training.transform_state import UnknownStateError, compute_state_digest
from geoload.transforms import BandNoise, Lambda
from tests.support.streams import create_strip_dataset

call_count = 0


class AnnotatedTuple(NamedTuple):
    value: int


def compute_digest(transform):
    return compute_state_digest(transform, TransformPolicy())


def increment_global():
    global call_count
    call_count += 1


def append_to_default(values=[]):  # noqa: B006
    values.append(1)


def set_function_attribute():
    set_function_attribute.count = getattr(set_function_attribute, "count", 0) + 1


def increment_imported_variable():
    from transform_settings import counts

    counts[0] += 1


@functools.cache
def get_cached_generator():
    return random.Random(0)


class ClassCounter:
    count = 0

    def __call__(self):
        type(self).count += 1


class SlotCounter:
    __slots__ = ("count",)

    def __call__(self):
        self.count = getattr(self, "count", 0) + 1


class StaticCounter:
    __call__ = staticmethod(increment_global)


class DictCounter(collections.defaultdict):  # The pickle of its base class omits attributes.
    def __call__(self):
        self.count = getattr(self, "count", 0) + 1


class UnpickledGenerator:
    def __init__(self):
        self.generator = np.random.default_rng()

    def __getstate__(self):
        return {}

    def __call__(self):
        self.generator.random()


class PropertyCounter:
    @property
    def value(self):
        increment_global()

    def __call__(self):
        return self.value


class Mode(enum.Enum):
    TRAIN = 1


@dataclasses.dataclass
class Settings:
    mode: Mode = Mode.TRAIN
    path: Path = Path("a")
    gains: list = dataclasses.field(default_factory=list)


def create_closure(function, value):
    return lambda: function(value)


@pytest.mark.parametrize(
    "transform",
    [
        increment_global,
        lambda: [increment_global() for _ in range(2)],
        types.FunctionType((lambda: globals().setdefault("calls", []).append(1)).__code__, {"__name__": "script"}),
        append_to_default,
        set_function_attribute,
        increment_imported_variable,
        lambda: get_cached_generator().random(),
        torch.no_grad()(increment_global),
        ClassCounter(),
        SlotCounter().__call__,
        StaticCounter(),
        DictCounter(),
        UnpickledGenerator(),
        PropertyCounter(),
        functools.partial([].append, 1),
        np.random.default_rng().random,
        np.random.RandomState().rand,
        functools.partial(torch.rand, 1, generator=torch.Generator()),
        create_closure(lambda array: array.__iadd__(1), np.zeros((4, 4))[::2].T),
        create_closure(lambda tensor: tensor.data.add_(1), torch.zeros(())),
        create_closure(lambda module: module(torch.rand(4, 2)), torch.nn.BatchNorm1d(2)),
        create_closure(lambda module: setattr(module, "x", random.random()), types.ModuleType("settings")),
    ],
)
def test_digest_changes_with_each_stateful_call(transform, monkeypatch):
    monkeypatch.setitem(sys.modules, "transform_settings", types.ModuleType("transform_settings"))
    sys.modules["transform_settings"].counts = [0]
    digests = set()
    for _ in range(3):
        digest = compute_digest(transform)
        assert compute_digest(transform) == digest
        digests.add(digest)
        transform()
    assert len(digests) == 3


@pytest.mark.parametrize(
    "transform",
    [
        create_closure(lambda draw: draw(), random.random),
        lambda: AnnotatedTuple(1),
        create_closure(lambda draw: draw(), np.random.rand),
        create_closure(lambda settings: (settings.mode.name, torch.rand(1)), Settings()),
        create_closure(lambda logger: logger.debug("called"), logging.getLogger("transform")),
        create_closure(lambda step: step(torch.rand(3, 8, 8)), v2.RandomApply([v2.RandomResizedCrop(4)])),
        create_closure(repr, [BandNoise(), Lambda(torch.abs), v2.Normalize([0], [1]), v2.ToDtype(torch.float32)]),
    ],
)
def test_digest_of_stateless_transform_is_constant(transform):
    digest = compute_digest(transform)
    transform()
    increment_global()
    assert compute_digest(transform) == digest


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (threading.Lock(), "cannot be read"),
        ((index for index in range(3)), "cannot be read"),
        (torch.empty(1, device="meta"), "a tensor on meta"),
        (np.broadcast_to(0, 1 << 40), "more than 4,194,304 bytes"),
        ([bytes([index]) * (1 << 20) for index in range(5)], "more than 4,194,304 bytes"),
        (numba.njit(lambda: np.random.rand()), "Numba's random generator"),
        (lambda image: cv2.randn(image, 0, 1), "OpenCV's random generator"),  # noqa: F821
        (torch.zeros(1).share_memory_(), "processes share"),
        (np.frombuffer(mmap.mmap(-1, 8), np.uint8)[1:], "processes share"),
        (object.__new__(multiprocessing.managers.ValueProxy), "processes share"),
    ],
    ids=range(10),
)
def test_unknown_state_names_its_cause(value, reason):
    with pytest.raises(UnknownStateError, match=reason):
        compute_digest(lambda: value)


def test_opencv_generator_is_found_under_any_name(monkeypatch):
    cv = types.ModuleType("cv2")
    cv.randn = torch.randn  # The suite does not depend on OpenCV, so another native function represents its `randn`.
    monkeypatch.setitem(sys.modules, "cv2", cv)
    for transform in (lambda image: cv.randn(image, 0, 1), functools.partial(cv.randn, mean=0)):
        with pytest.raises(UnknownStateError, match="OpenCV's random generator"):
            compute_digest(transform)
    assert compute_digest(lambda image: cv.blur(image) + torch.randn(1) + np.random.randn())


def test_dataset_has_unknown_state(tmp_path):
    dataset = create_strip_dataset(tmp_path)
    with pytest.raises(UnknownStateError, match="refers to a TileDataset"):
        compute_digest(lambda: dataset[0])
