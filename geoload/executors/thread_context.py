"""Context variables whose values pass from a caller to the threads of its pools.

The whole context is not copied, because other variables describe the state of one thread, such as GDAL's settings.
"""

from contextvars import ContextVar
from typing import Any

type InheritedValues = dict[ContextVar[Any], Any]
_inherited_variables: list[ContextVar[Any]] = []


def create_inherited_variable[Value](name: str, default: Value) -> ContextVar[Value]:
    """Return a context variable that `get_inherited_values` includes."""
    variable = ContextVar(name, default=default)
    _inherited_variables.append(variable)
    return variable


def get_inherited_values() -> InheritedValues:
    """Return the calling thread's value of each inherited variable."""
    return {variable: variable.get() for variable in _inherited_variables}


def set_inherited_values(values: InheritedValues) -> None:
    """Give the calling thread these values. This is the initializer of a pool's threads."""
    for variable, value in values.items():
        variable.set(value)
