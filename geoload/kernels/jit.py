"""The decorators that compile kernels and cache them on disk. This is the only module that uses Numba's private API.

With Numba's own cache and runtime, the first batch of a new process takes about 50% longer, and its cache also runs
stale or corrupt machine code. tests/unit/kernels/test_jit.py fails if Numba changes what this module relies on.
"""

import functools
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from crc32c import crc32c
from numba.core.caching import FunctionCache, IndexDataCacheFile

_KERNELS_DIRECTORY = Path(__file__).parent
_BOXES_PATH = _KERNELS_DIRECTORY.parent / "model" / "boxes.py"
# `_KernelCache` does not initialize Numba's memory runtime (NRT), so compiled code must not refer to it.
_COMPILER_OPTIONS = {"error_model": "numpy", "_nrt": False}
# Python never calls a helper, and compiling the wrappers for such calls takes longer than compiling the helper.
_HELPER_OPTIONS = _COMPILER_OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](**options: object) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function for calls from Python. `options` go to `numba.njit`.

    The function releases the GIL, and cannot create arrays. Its helpers and constants must be defined in its own
    package, `geoload.kernels` or `geoload.model.boxes`, because only a change to those invalidates its cached code.
    """

    def decorate(function: Function) -> Function:
        dispatcher = numba.njit(function, nogil=True, **_COMPILER_OPTIONS, **options)
        with suppress(RuntimeError):  # Numba found no writable cache directory.
            dispatcher._cache = _KernelCache(function)
        return cast(Function, dispatcher)

    return decorate


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that only kernels call. It cannot create arrays."""
    return cast(Function, numba.njit(function, forceinline=True, **_HELPER_OPTIONS))


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper like `inlined`, but leave inlining to the compiler. A large kernel then compiles faster."""
    return cast(Function, numba.njit(function, **_HELPER_OPTIONS))


@functools.cache
def _compute_source_checksum(directory: Path) -> int:
    paths = [*sorted(directory.glob("*.py")), _BOXES_PATH]
    return crc32c(b"".join(path.read_bytes() for path in paths))


class _VerifiedCacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Stores each compiled kernel with its key and checksum, and verifies both on loading.

    Numba reuses file names and writes its index first, so the index may refer to stale code or to another kernel.
    """

    def save(self, key: Any, data: Any) -> None:
        content = self._dump(data)
        super().save(key, (self._create_header(key, content), content))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        if not entry:
            return None
        header, content = entry
        if header != self._create_header(key, content):
            return None
        return pickle.loads(content)

    def _create_header(self, key: Any, content: bytes) -> object:
        return key, self._version, self._source_stamp, crc32c(content)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Loads without importing the compiler, and treats a corrupt, stale or unwritable entry as a cache miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFiles(self._cache_path, self._impl.filename_base, source_stamp)
        package_directory = Path(function.__code__.co_filename).parent
        self._source_checksums = tuple(map(_compute_source_checksum, (_KERNELS_DIRECTORY, package_directory)))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached kernel or None. The overridden method imports the whole compiler, which takes 0.2 s."""
        try:
            return self._load_overload(signature, context)
        except Exception:  # A corrupt pickle may raise any exception.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            super().save_overload(signature, compile_result)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Extend the key with the sources of the helpers. Numba itself detects changes only to the kernel's file."""
        return super()._index_key(signature, codegen), self._source_checksums
