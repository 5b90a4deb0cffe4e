"""Validation of the values that users pass. `name` is the argument's name in the error message."""

import pickle
import re
from numbers import Integral

from geoload.errors import ArgumentError

_DEFAULT_MAXIMUM = 2**62
_SIZE_PATTERN = r"0|[0-9]{1,18}(\.[0-9]+)? ?([KMGTP]i?B?|B)"


def validate_int(name: str, value: object, minimum: int = 1, maximum: int = _DEFAULT_MAXIMUM) -> int:
    """Return `value` as an int. Raise `ArgumentError` unless it is an integer, not a bool, within the closed range."""
    if isinstance(value, Integral) and not isinstance(value, bool) and minimum <= int(value) <= maximum:
        return int(value)
    if maximum == _DEFAULT_MAXIMUM:
        raise ArgumentError(f"{name} is {value!r}. Pass an integer of at least {minimum:,}.")
    raise ArgumentError(f"{name} is {value!r}. Pass an integer from {minimum:,} to {maximum:,}.")


def parse_byte_count(name: str, value: object) -> int:
    """Return the bytes in `value`, which is an integer or a size such as `20GB`, `20G` or `1.5 TiB`.

    A string of digits without a unit raises `ArgumentError`, because its author may have meant gigabytes.
    """
    from pydantic import ByteSize, TypeAdapter

    text = f"{value}B" if isinstance(value, Integral) else str(value).strip()
    if not re.fullmatch(_SIZE_PATTERN, text, re.IGNORECASE):
        raise ArgumentError(f"{name} is {value!r}. Give a size with its unit, such as 500MB or 20GB.")
    return int(TypeAdapter(ByteSize).validate_python(text.rstrip("bB ") + "B"))


def check_picklable(name: str, value: object, hint: str) -> None:
    """Raise `ArgumentError`, ending in `hint`, if `value` cannot be sent to `DataLoader` workers."""
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ArgumentError(f"{name} cannot be pickled for DataLoader workers ({error}). {hint}") from error
