"""Identifying a model by the tensor operations that it runs."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, override

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

# Through these, values leave torch for NumPy, another runtime or an `if`, where the trace cannot follow them.
_ESCAPING_OPERATIONS = {
    *("numpy", "item", "tolist", "equal", "allclose", "is_nonzero", "data_ptr", "untyped_storage"),
    *("__array__", "__bool__", "__int__", "__float__", "__index__", "__contains__", "__dlpack__", "__reduce_ex__"),
}
# The shapes of their results depend on values, and Python code can branch on a shape.
_DYNAMIC_SHAPE_OPERATIONS = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}


class OperationTrace(TorchFunctionMode):
    """Hashes each operation of one call, with its constants and the values of each tensor that it did not compute.

    While `is_complete` is true, the hash determines the model's output for any input of the traced shape.
    """

    def __init__(self, batch: torch.Tensor) -> None:
        super().__init__()
        self.is_complete = True
        self._hash = hashlib.blake2b()
        self._tensor_ids: Any = WeakTensorKeyDictionary()
        self._tensor_count = 0
        self._register_tensors(batch)

    @override
    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", type(function).__name__)
        if name.partition(".")[0] in _ESCAPING_OPERATIONS or _has_dynamic_shape(name, args):
            self.is_complete = False
        if name == "__get__":  # This reads a property, such as `shape` or `mT`.
            name = getattr(function.__self__, "__name__", name)  # type: ignore[attr-defined]
        self.add_value([name, args, kwargs or {}])
        result = function(*args, **(kwargs or {}))
        self._register_tensors(result)
        return result

    def add_value(self, value: object) -> None:
        """Add `value` to the hash. A value of an unknown type makes the trace incomplete."""
        self._hash.update(json.dumps(self._describe_value(value)).encode())

    def get_digest(self) -> str:
        return self._hash.hexdigest()

    def _describe_value(self, value: object) -> object:
        """Return `value` as JSON values. A tensor is its id, and its contents are hashed when it is first seen."""
        match value:
            case None | bool() | int() | float() | str():
                return value
            case torch.Tensor():
                if value not in self._tensor_ids:
                    self._hash_tensor(value)
                    self._register_tensors(value)
                return {"tensor": self._tensor_ids[value]}
            case list() | tuple():
                return [self._describe_value(item) for item in value]
            case Mapping():
                return {str(key): self._describe_value(item) for key, item in value.items()}
            case slice():
                return {"slice": self._describe_value([value.start, value.stop, value.step])}
            case np.ndarray() | np.generic():
                return [str(value.dtype), value.shape, hashlib.blake2b(value.tobytes()).hexdigest()]
            case torch.device():
                return "device"  # A run may resume on another device.
            case torch.dtype() | torch.layout() | torch.memory_format():
                return str(value)
        if value is not Ellipsis:
            self.is_complete = False
        return type(value).__name__

    def _hash_tensor(self, tensor: torch.Tensor) -> None:
        if tensor.is_quantized or tensor.layout != torch.strided:
            self.is_complete = False
            return
        self.add_value([tensor.dtype, tensor.shape])
        values = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        self._hash.update(values.view(torch.uint8).numpy().data)

    def _register_tensors(self, value: object) -> None:
        """Give each tensor in `value` the next id."""
        if isinstance(value, torch.Tensor):
            self._tensor_ids[value] = self._tensor_count
            self._tensor_count += 1
        elif isinstance(value, list | tuple):
            for item in value:
                self._register_tensors(item)


def _has_dynamic_shape(name: str, args: tuple[Any, ...]) -> bool:
    """Return whether the shape of an operation's result depends on the values of its arguments."""
    if name == "__getitem__":
        indices = args[1] if isinstance(args[1], tuple) else args[1:]
        return any(isinstance(index, torch.Tensor) and index.dtype == torch.bool for index in indices)
    return name in _DYNAMIC_SHAPE_OPERATIONS or (name == "where" and len(args) == 1)
