"""The API reference and the docstrings cover the public API."""

import inspect
import re
from importlib import import_module

import pytest

import geoload
from tests.support.markdown_pages import list_code_blocks

PUBLIC_MODULE_NAMES = ("geoload", "geoload.transforms", "geoload.lightning")
CLASSES_WITH_METHODS = (geoload.TileSet, geoload.TileDataset, geoload.TileStream)
INTERNAL_METHOD_NAMES = {"describe_dataset", "create_description", "get_backend"}


def list_public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    names = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return [name for name in names if not name.startswith("_")]


def list_public_values():
    """Return each public class and function by its qualified name."""
    values = {}
    for module in map(import_module, PUBLIC_MODULE_NAMES):
        for name in list_public_names(module):
            values[f"{module.__name__}.{name}"] = getattr(module, name)
    return values


def list_public_methods(value):
    if value not in CLASSES_WITH_METHODS:
        return {}
    return {
        name: member
        for name, member in sorted(vars(value).items())
        if inspect.isfunction(member) and not name.startswith("_") and name not in INTERNAL_METHOD_NAMES
    }


def is_called_by_users(value):
    is_exception = inspect.isclass(value) and issubclass(value, Exception)
    return value is not geoload.TileSet and not is_exception


def list_parameters(function):
    return [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"]


def format_signature(function):
    """Return a signature without `self` and annotations."""
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in list_parameters(function)]
    text = str(inspect.Signature(parameters))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text).replace("'", '"')


def test_reference_has_every_public_name_with_its_signature():
    expected = []
    for name, value in list_public_values().items():
        entry = name
        if is_called_by_users(value):
            entry += format_signature(value)
        for method_name, method in list_public_methods(value).items():
            entry += f" .{method_name}{format_signature(method)}"
        expected.append(entry)
    text = "".join(block.code for block in list_code_blocks("docs/reference/api.md") if block.language == "text")
    actual = [" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", text)]
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("name", [name for name, value in list_public_values().items() if is_called_by_users(value)])
def test_help_describes_every_parameter(name):
    """Ruff checks functions and methods, but not that a class's docstring has its constructor's parameters."""
    value = list_public_values()[name]
    text = value.__doc__
    if inspect.isclass(value):
        text += value.__init__.__doc__ or ""
    for parameter in list_parameters(value):
        assert re.search(rf"^\s+\**{parameter.name}: \S", text, re.MULTILINE), parameter.name
