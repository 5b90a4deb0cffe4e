"""Parsing of a cell that contains several labels."""

import ast
import re
from collections.abc import Callable, Collection, Sequence

from geoload.catalog.tables.decimals import is_integer_text, parse_number
from geoload.errors import ConfigError

_BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.DOTALL)
_CONSTRUCTOR = re.compile(r"(?:array|set|frozenset)\((\[.*\]|\{.*\}|)(?:,\s*dtype=[^,]+)?\)", re.DOTALL)
_HALF_OPEN_INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")
_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_NUMBER = r"[-+]?[0-9][0-9.e+-]*+"
_LITERAL = re.compile(f"{_QUOTED}|{_NUMBER}")
_NUMPY_SCALAR = rf"np\.\w+\(({_LITERAL.pattern})\)"
_ITEM = re.compile(rf"\s*(?:({_LITERAL.pattern})|{_NUMPY_SCALAR})(?:\s*,|\s|\Z)")
_FLAGS = {"0", "1", "0.", "1.", "0.0", "1.0", "True", "False", "true", "false"}


def split_labels(
    texts: Sequence[str], class_values: Collection[str], describe_label: Callable[[int], str], path: str
) -> tuple[list[list[str]], bool]:
    """Return the labels in each of `texts`, and whether any text is written as a list.

    A list is joined by `;`, or is a list, tuple, set or array as Python prints it. A text in `class_values` is never
    parsed as one of the latter. `describe_label` names a text by its index.
    """
    bodies = {text: _get_list_body(text) for text in set(texts).difference(class_values)}
    list_bodies = {text: body for text, body in bodies.items() if body is not None}
    has_intervals = any(_HALF_OPEN_INTERVAL.fullmatch(text) for text in bodies)  # Then `[0, 10]` is a bin's name.
    if has_intervals or not any(_is_unambiguous_list(text, body) for text, body in list_bodies.items()):
        list_bodies = {}
    items_by_text = {text: _parse_items(body) for text, body in list_bodies.items()}
    label_lists = []
    for index, text in enumerate(texts):
        items = items_by_text[text] if text in items_by_text else text.split(";")
        if items is None:
            raise ConfigError(
                f"{describe_label(index)} is {text!r}, which is not a flat list of class names or integers. Write "
                "such a list, or join the labels with `;`.",
                path=path,
            )
        label_lists.append([item.strip() for item in items if item.strip()])
    if list_bodies and _is_multi_hot(label_lists):
        index = next(index for index, labels in enumerate(label_lists) if labels)
        raise ConfigError(
            f"{describe_label(index)} is {texts[index]!r}, and all labels look like multi-hot vectors. List the names "
            "or indices of the classes that are present.",
            path=path,
        )
    return label_lists, bool(list_bodies) or any(";" in text for text in texts)


def _get_list_body(text: str) -> str | None:
    """Return the text between the brackets of `text`, or None if it has none."""
    constructor = _CONSTRUCTOR.fullmatch(text)
    if constructor:
        return constructor[1][1:-1].strip()
    return text[1:-1].strip() if _BRACKETED.fullmatch(text) else None


def _is_unambiguous_list(text: str, body: str) -> bool:
    """Return False for texts such as `[unknown]` and `(5)`, which may be the name of one class."""
    if not body or body.startswith(("'", '"', "np.")) or "," in body:
        return True
    return not text.startswith("(") and all(word in _FLAGS or _LITERAL.fullmatch(word) for word in body.split())


def _parse_items(body: str) -> list[str] | None:
    """Return the items of a list, or None if it is nested, abbreviated or malformed, or has non-integers."""
    items = []
    offset = 0
    while match := _ITEM.match(body, offset):
        item = _parse_literal(match[1] or match[2])
        if item is None:
            return None
        items.append(item)
        offset = match.end()
    if offset == len(body):
        return items
    if re.search(r"""['"\[\]{}:]|\.\.\.""", body):
        return None
    return body.split() if _FLAGS.issuperset(body.split()) else re.split("[,;]", body)


def _parse_literal(literal: str) -> str | None:
    """Return the value of a Python string or integer literal as text, or None for any other literal."""
    if parse_number(literal) is not None:
        return literal if is_integer_text(literal) else None
    if literal.startswith(("'", '"')) and "\\" not in literal:
        return literal[1:-1]
    try:
        return str(ast.literal_eval(literal))
    except (SyntaxError, ValueError):
        return None


def _is_multi_hot(label_lists: list[list[str]]) -> bool:
    """Return whether all non-empty lists have the same length above 1, and contain only 0, 1 and booleans."""
    lengths = {len(labels) for labels in label_lists if labels}
    return len(lengths) == 1 and min(lengths) > 1 and all(_FLAGS.issuperset(labels) for labels in label_lists)
