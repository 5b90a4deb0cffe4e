"""The band arithmetic of `derive`. Python's parser reads a formula, but Python never executes it."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from geoload.utils.types import FloatArray

MAX_FORMULA_LENGTH = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTION_BY_NAME_AND_ARITY: dict[tuple[str, int], Callable[..., Any]] = {
    ("log10", 1): np.log10,
    ("sqrt", 1): np.sqrt,
    ("abs", 1): np.abs,
    ("clip", 3): np.clip,
}
_SYNTAX_HINT = "use band names, numbers, + - * / **, log10(x), sqrt(x), abs(x) and clip(x, low, high)"


def evaluate_formula(formula: str, get_band_values: Callable[[str], FloatArray]) -> Any:
    """Return the formula's result as float64. Raise `ValueError` if it contains anything but arithmetic."""
    if len(formula) > MAX_FORMULA_LENGTH:
        raise ValueError(f"is longer than {MAX_FORMULA_LENGTH} characters; derive its parts as bands first")
    try:
        tree = ast.parse(formula.strip(), mode="eval")
    except SyntaxError as error:
        raise ValueError(f"is not a formula ({error.msg}); {_SYNTAX_HINT}") from None

    def evaluate_node(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as constant):
                return np.float64(str(constant))  # As text, a huge integer becomes infinite and a bool is rejected.
            case ast.Name(id=band_name):
                return get_band_values(band_name)
            case ast.UnaryOp(op=operator, operand=operand) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](evaluate_node(operand))
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](evaluate_node(left), evaluate_node(right))
            case ast.Call(func=ast.Name(id=function_name), args=arguments, keywords=[]):
                function = _FUNCTION_BY_NAME_AND_ARITY.get((function_name, len(arguments)))
                if function:
                    return function(*map(evaluate_node, arguments))
        raise ValueError(f"{ast.unparse(node)!r} is not allowed; {_SYNTAX_HINT}")

    with np.errstate(all="ignore"):
        return evaluate_node(tree.body)


def list_formula_bands(formula: str) -> list[str]:
    """Return the band names in a formula, once for each use. Raise `ValueError` if the formula is invalid."""
    band_names: list[str] = []

    def record_band(name: str) -> FloatArray:
        band_names.append(name)
        return np.ones(1)

    evaluate_formula(formula, record_band)
    return band_names
