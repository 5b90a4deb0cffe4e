"""Valid formulas evaluate as NumPy does, and arbitrary text raises only `ValueError`."""

import operator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from geoload.model.formula import evaluate_formula
from tests.support.fuzzing import deterministic_settings, join_fragments

BAND_VALUE = np.float64(3)
OPERATOR_BY_SYMBOL = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
SYNTAX_FRAGMENTS = [*"()+-*/,.'[] \0\n", "**", "a", "True", "1j", "clip", "log10", "lambda:"]
EXTREME_FRAGMENTS = ["9" * 400, "1e999", "(" * 210, "-" * 450, "\ud800"]


class Expression(NamedTuple):
    """A formula and its expected value."""

    text: str
    value: np.float64


def combine_expressions(left, symbol, right):
    with np.errstate(all="ignore"):
        value = OPERATOR_BY_SYMBOL[symbol](left.value, right.value)
    return Expression(f"({left.text} {symbol} {right.text})", value)


expressions = st.recursive(
    st.sampled_from(
        [Expression("a", BAND_VALUE), Expression("0", np.float64(0)), Expression("-2.5", np.float64(-2.5))]
    ),
    lambda operands: st.builds(combine_expressions, operands, st.sampled_from("+-*/"), operands),
    max_leaves=12,
)


@deterministic_settings
@given(join_fragments(SYNTAX_FRAGMENTS + EXTREME_FRAGMENTS))
def test_arbitrary_text_is_rejected_or_evaluates_to_float64(text):
    with suppress(ValueError):
        assert np.asarray(evaluate_formula(text, lambda band_name: np.arange(2.0))).dtype == np.float64


@deterministic_settings
@given(expressions)
def test_valid_formula_is_accepted_and_evaluated(expression):
    np.testing.assert_equal(evaluate_formula(expression.text, lambda band_name: BAND_VALUE), expression.value)
