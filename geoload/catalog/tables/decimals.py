"""Parsing of the numbers in tables and configs, which may have a decimal comma."""

import math
import re
from collections.abc import Callable, Sequence

from geoload.errors import ConfigError

_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_POSSIBLE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def has_decimal_comma(text: str) -> bool:
    """Return whether `text` is a number with one comma and no point, such as `0,5`."""
    return _DECIMAL_COMMA.fullmatch(text) is not None


def replace_decimal_commas(cells: Sequence[str], describe_cell: Callable[[int], str], path: str) -> list[str]:
    """Return the cells of a column of numbers with decimal points. `describe_cell` names a cell by its index.

    The comma of `1,234` may separate thousands. It is a decimal comma only if another cell has an unambiguous one.
    """
    comma_indices = [index for index, cell in enumerate(cells) if has_decimal_comma(cell)]
    if not comma_indices:
        return list(cells)
    first_index = comma_indices[0]
    first_cell = cells[first_index]
    if all(_POSSIBLE_THOUSANDS.fullmatch(cells[index]) for index in comma_indices):
        raise ConfigError(
            f"{describe_cell(first_index)} is {first_cell!r}, whose comma may separate decimals or thousands. "
            f"Write {first_cell.replace(',', '.')} or {first_cell.replace(',', '')}.",
            path=path,
        )
    point_index = next((index for index, cell in enumerate(cells) if "." in cell), None)
    if point_index is not None:
        raise ConfigError(
            f"{describe_cell(first_index)} is {first_cell!r}, and its column also has {cells[point_index]!r}. Write "
            "all its numbers with the same decimal separator, and without a thousands separator.",
            path=path,
        )
    return [cell.replace(",", ".") if has_decimal_comma(cell) else cell for cell in cells]


def parse_number(text: str) -> float | None:
    """Return the finite number that `text` represents, or None. Unlike `float`, it rejects `1_000`."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def is_integer_text(text: str) -> bool:
    """Return whether `text` is a number with an integer value, such as `3` or `3.0`."""
    number = parse_number(text)
    return number is not None and number == int(number)
