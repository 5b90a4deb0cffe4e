"""Running every module that a callable uses in evaluation mode, and restoring it afterwards."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import torch

from geoload.errors import ArgumentError

EXPORT_HINT = "Save it with `torch.export.save(torch.export.export(model.eval(), (batch,)), 'model.pt2')`."


class EvaluationMode:
    """Switches modules to evaluation mode, and records their previous modes."""

    def __init__(self) -> None:
        self._roots: list[torch.nn.Module] = []
        self._was_training: dict[torch.nn.Module, bool] = {}

    def add_module(self, module: torch.nn.Module) -> None:
        """Switch `module` and its submodules. Raise `ArgumentError` if one was exported in training mode."""
        if module in self._was_training:
            return
        for submodule in module.modules():
            operation = find_training_operation(submodule)
            if operation:
                raise ArgumentError(f"The model was exported in training mode, and runs {operation}. {EXPORT_HINT}")
            self._was_training.setdefault(submodule, submodule.training)
        self._roots.append(module)
        with suppress(NotImplementedError):  # An exported program has only one mode.
            module.eval()

    @contextmanager
    def discover_modules(self) -> Iterator[None]:
        """Add each module just before one of its methods runs on this thread.

        A function hides the modules that it calls. Forward hooks would miss `module.forward(x)` and `module.encode(x)`.
        """
        previous_profiler = sys.getprofile()
        sys.setprofile(self._inspect_call)
        try:
            yield
        finally:
            sys.setprofile(previous_profiler)

    def restore_modes(self) -> None:
        """Return every added module to the mode that it had before."""
        for root in self._roots:
            with suppress(NotImplementedError):
                root.train(self._was_training[root])  # An override of `train` may undo more than the flag.
        for module, was_training in self._was_training.items():
            module.training = was_training

    def _inspect_call(self, frame: FrameType, event: str, argument: object) -> None:
        """Add the receiver of a method call if it is a module. This is a callback for `sys.setprofile`."""
        code = frame.f_code
        if event != "call" or not code.co_argcount or code.co_name.startswith("__"):
            return
        receiver = frame.f_locals.get(code.co_varnames[0])
        if isinstance(receiver, torch.nn.Module) and "_modules" in vars(receiver):  # It may be under construction.
            self.add_module(receiver)


def find_training_operation(module: torch.nn.Module) -> str | None:
    """Return the name of an operation of an exported graph that updates statistics or drops values, if there is one."""
    if not isinstance(module, torch.fx.GraphModule):
        return None
    for node in module.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is None:
            continue
        arguments = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False))
        if _is_training_operation(schema.name, arguments | dict(node.kwargs)):
            return str(schema.name)
    return None


def _is_training_operation(name: str, arguments: dict[str, Any]) -> bool:
    """Return whether the ATen operation `name`, called with `arguments`, behaves as it does only in training mode."""
    # Instance normalization also sets `training` in evaluation mode, but it has no running statistics then.
    if arguments.get("running_mean") is not None:
        return bool(arguments.get("training") or arguments.get("use_input_stats") or "with_update" in name)
    if "dropout" in name:
        return bool(arguments.get("train") and arguments.get("p"))
    # Channel dropout and stochastic depth decompose into these.
    return bool(arguments.get("dropout_p")) or name.startswith("aten::bernoulli") or name == "aten::rand"
