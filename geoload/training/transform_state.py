"""A digest of the state that a user's transform can reach, which shows whether a forked copy of it is still equal.

The state is pickled into a hash and never unpickled. Unlike an ordinary pickle, it includes the closures and global
variables of functions and the attributes of classes and modules. An object that cannot be pickled, such as a lock or
an open file, has unknown state, so its transform has no digest.
"""

import ctypes
import dis
import gc
import hashlib
import mmap
import pickle
import random
import sys
import types
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, override

import numpy as np
import torch

from geoload.training.policy import TransformPolicy

# The global variables of these packages and of the standard library are not state. Their instances are.
_LIBRARY_NAMES = sys.stdlib_module_names | {
    *("PIL", "affine", "cv2", "einops", "geoload", "kornia", "numba", "numpy", "pandas"),
    *("rasterio", "scipy", "skimage", "torch", "torchvision"),
}
_PLAIN_MODULE_NAMES = ("geoload.transforms", "geoload.sampling.random_affine")  # Their objects read no data.
_GLOBAL_OPCODE_NAMES = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")
_OPENCV_RANDOM_NAMES = frozenset({"randn", "randu", "randShuffle", "kmeans"})
_OPENCV_RANDOM_REASON = "it may use OpenCV's random generator"
_SHARED_STATE_REASON = "it refers to state that processes share"  # A discarded task could have modified such state.
_PICKLE_METHOD_NAMES = frozenset({"__getstate__", "__reduce__", "__reduce_ex__"})
_CACHE_WRAPPER_TYPE = type(cache(len))
# The pipeline seeds these for each sample, so their state between samples has no effect.
_GLOBAL_GENERATORS = (torch.default_generator, vars(np.random.mtrand)["_rand"], vars(random)["_inst"])


class UnknownStateError(Exception):
    """A transform's state cannot be compared. The message is a clause that completes "because"."""


def compute_state_digest(transform: object, policy: TransformPolicy) -> bytes:
    """Return a digest of all that `transform` refers to, and of this thread's modes that affect its results.

    Raises:
        UnknownStateError: If the state is too large, is on a device, or includes an object that cannot be read.
    """
    modes = (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.get_default_dtype(),
        torch.get_default_device(),
        np.geterr(),
    )
    writer = _DigestWriter(policy.max_state_bytes)
    try:
        _StatePickler(writer).dump((transform, repr(modes)))
    except UnknownStateError:
        raise
    except Exception as error:
        raise UnknownStateError(f"it refers to an object whose state cannot be read ({error})") from error
    return writer.hash.digest()


class _DigestWriter:
    """A binary file that hashes at most `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.hash = hashlib.sha256()
        self._max_bytes = max_bytes
        self._written_bytes = 0

    def write(self, content: Any) -> None:
        content = pickle.PickleBuffer(content).raw()
        self.check_capacity(content.nbytes)
        self._written_bytes += content.nbytes
        self.hash.update(content)

    def check_capacity(self, nbytes: int) -> None:
        if self._written_bytes + nbytes > self._max_bytes:
            raise UnknownStateError(f"it refers to more than {self._max_bytes:,} bytes of state")


class _StatePickler(pickle.Pickler):
    """Writes each object that pickle would name or reject as its content."""

    def __init__(self, writer: _DigestWriter) -> None:
        super().__init__(writer, protocol=5)
        self._writer = writer

    @override
    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, np.ndarray | torch.Tensor):
            self._writer.check_capacity(value.nbytes)
            if _is_in_shared_memory(value):
                raise UnknownStateError(f"{_SHARED_STATE_REASON} (a {type(value).__name__} in shared memory)")
        content = _get_content(value)
        if content is NotImplemented:
            return NotImplemented
        return tuple, (), [content]  # Pickle memoizes an object before it writes this item, which ends cycles.


def _get_content(value: Any) -> Any:
    """Return the objects that make up the state of `value`, or `NotImplemented` if its own pickle has them all."""
    if isinstance(value, type):
        return id(value) if _is_library(value.__module__) else _get_class_content(value)
    if isinstance(value, types.FunctionType):
        return _get_function_content(value)
    if isinstance(value, types.ModuleType):
        return id(value) if _is_library(value.__name__) else _get_module_content(value)
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return value.__func__, getattr(value, "__self__", None)
    if isinstance(value, types.BuiltinFunctionType) or type(value).__name__ == "cython_function_or_method":
        if not _is_library(value.__module__ or "builtins"):
            raise UnknownStateError(f"it calls the native function {value.__module__}.{value.__name__}")
        if value.__name__ in _OPENCV_RANDOM_NAMES and value is getattr(sys.modules.get("cv2"), value.__name__, None):
            raise UnknownStateError(_OPENCV_RANDOM_REASON)
        return value.__name__, value.__module__ or getattr(value, "__self__", None)  # A bound method has no module.
    if isinstance(value, types.GetSetDescriptorType):
        return id(value)
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, types.MappingProxyType):
        return dict(value)
    if isinstance(value, weakref.ref):
        return value()
    if isinstance(value, _CACHE_WRAPPER_TYPE):
        return id(value) if _is_library(value.__module__) else gc.get_referents(value)
    if isinstance(value, torch.Tensor):
        return _get_tensor_content(value)
    if any(value is generator for generator in _GLOBAL_GENERATORS):
        return id(value)
    return _get_instance_content(value)


def _get_instance_content(value: Any) -> Any:
    cls = type(value)
    package_name = cls.__module__.partition(".")[0]
    if package_name == "geoload" and not cls.__module__.startswith(_PLAIN_MODULE_NAMES):
        raise UnknownStateError(f"it refers to a {cls.__name__}")  # At a fork, a thread may hold a reader's lock.
    if package_name == "numba" and hasattr(value, "py_func"):
        if "random" in _list_code_names(value.py_func.__code__).all_names:
            raise UnknownStateError("it uses Numba's random generator")
        return value.py_func
    if any(base.__module__.startswith("multiprocessing.") for base in cls.__mro__):
        raise UnknownStateError(f"{_SHARED_STATE_REASON} (a {cls.__name__})")
    has_pickle_method = any(_PICKLE_METHOD_NAMES & vars(base).keys() for base in cls.__mro__[:-1])
    if has_pickle_method and not all(_is_library(base.__module__) for base in cls.__mro__):
        # Such a method often omits a generator, a handle or the attributes of a subclass. A native class has no other
        # way to show its state.
        custom_pickle = value.__reduce_ex__(5)
        return cls, object.__getstate__(value), custom_pickle
    return NotImplemented


def _get_function_content(function: types.FunctionType) -> Any:
    cell_values = {}
    for index, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # The variable is unbound.
            cell_values[index] = cell.cell_contents
    namespace = function.__globals__
    if _is_library(namespace.get("__name__")):
        return id(function.__code__), cell_values  # A decorator's closure holds the user's function.
    names = _list_code_names(function.__code__)
    if names.all_names & {"globals", "exec"} or "eval" in names.global_names:
        variables = _omit_special_names(namespace)
    else:
        variables = {name: namespace[name] for name in names.global_names if name in namespace}
    if names.random_names:
        opencv = sys.modules.get("cv2")
        has_alias = opencv and any(value is opencv for value in (*variables.values(), *cell_values.values()))
        if has_alias or "cv2" in names.all_names:
            raise UnknownStateError(_OPENCV_RANDOM_REASON)
    modules = [_find_imported_modules(name, namespace.get("__package__")) for name in names.module_names]
    defaults = (function.__defaults__, function.__kwdefaults__)
    return id(function.__code__), cell_values, variables, modules, defaults, vars(function)


def _find_imported_modules(name: str, package_name: str | None) -> list[types.ModuleType | None]:
    """Return the modules that an `import` of `name` inside a function may mean, as an absolute or a relative one."""
    parts = package_name.split(".") if package_name else []
    return [sys.modules.get(".".join([*parts[:length], name]).strip(".")) for length in range(len(parts) + 1)]


def _get_class_content(cls: type) -> Any:
    # Since Python 3.14, a function computes a class's annotations. It may refer to a cell, which cannot be pickled.
    members = [value for name, value in vars(cls).items() if not name.startswith("__annotate")]
    methods: list[object] = [member for member in members if isinstance(member, types.FunctionType)]
    methods.append(vars(cls).get("__call__"))  # A decorator may have replaced it with another kind of object.
    return id(cls), cls.__bases__, methods, _omit_special_names(vars(cls))


def _get_module_content(module: types.ModuleType) -> Any:
    return id(module), _omit_special_names(vars(module))


def _get_tensor_content(tensor: torch.Tensor) -> Any:
    if not tensor.is_cpu:
        raise UnknownStateError(f"it refers to a tensor on {tensor.device}")
    content = tensor.detach().as_subclass(torch.Tensor).flatten().clone(memory_format=torch.contiguous_format)
    return repr((tensor.dtype, tensor.shape, tensor.requires_grad)), content.view(torch.uint8).numpy(), vars(tensor)


def _is_in_shared_memory(array: Any) -> bool:
    """Return whether a write to a NumPy array or a tensor may be visible in another process."""
    if isinstance(array, torch.Tensor):
        return array.is_cpu and array.is_shared()  # type: ignore[no-untyped-call]
    if isinstance(array, np.ndarray):
        return array.flags.writeable and _is_in_shared_memory(array.base)
    if isinstance(array, memoryview):
        return _is_in_shared_memory(array.obj)
    return isinstance(array, mmap.mmap | ctypes.Array)


def _omit_special_names(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables of `namespace` without those that the interpreter maintains."""
    return {
        name: value
        for name, value in namespace.items()
        if not (name.startswith("__") and name.endswith("__")) and name != "_abc_impl"
    }


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARY_NAMES


class _CodeNames(NamedTuple):
    """The names that a function and the functions inside it use."""

    global_names: list[str]
    module_names: list[str]
    all_names: set[str]  # These include attributes.
    random_names: set[str]  # These are names of OpenCV's random functions, except as attributes of torch or NumPy.


@lru_cache(maxsize=4096)
def _list_code_names(code: types.CodeType) -> _CodeNames:
    names = _CodeNames([], [], set(code.co_names), set())
    for previous, instruction in pairwise(dis.get_instructions(code)):  # The first instruction uses no name.
        is_random_name = instruction.opcode in dis.hasname and instruction.argval in _OPENCV_RANDOM_NAMES
        if is_random_name and previous.argval not in ("torch", "random"):
            names.random_names.add(instruction.argval)
        if instruction.opname in _GLOBAL_OPCODE_NAMES:
            names.global_names.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            names.module_names.append(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_names = _list_code_names(constant)
            names.global_names.extend(inner_names.global_names)
            names.module_names.extend(inner_names.module_names)
            names.all_names.update(inner_names.all_names)
            names.random_names.update(inner_names.random_names)
    return names
