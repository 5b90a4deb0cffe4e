"""Conversion of pydantic's validation errors to messages that name the key, its line and the fix."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

from geoload.config.location import ConfigLocation
from geoload.config.schema import InvalidKeyError, QualitySchema, get_model_type
from geoload.filesystems.urls import redact_url
from geoload.utils.formatting import format_suggestion

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_LAYER_KEY_INDEX = 2  # The index of `scale` in ("layers", "image", "scale").


def format_validation_error(error: ValidationError, location: ConfigLocation) -> str:
    """Return the message for the primary cause of `error`. `location` is the root of the config."""
    # A misspelled key is reported both as unknown and as missing. The former is the cause.
    details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    key = details["loc"]
    key_location = location.join_key(*key)
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, InvalidKeyError):
        return f"{key_location.join_key(*cause.key)}: {cause}"
    if key[:1] == ("split",):
        split_location = location.join_key(*key[:2])
        return f"{split_location}: write each split as `NAME: FRACTION`, `NAME: LIST_FILE` or `NAME: {{area: FILE}}`."
    if details["type"] == "extra_forbidden":
        model_type = get_model_type(key[:-1]) or QualitySchema
        hint = format_suggestion(key[-1], model_type.model_fields)
        return f"{key_location.file_and_line}: unknown key {key[-1]!r}. {hint}"
    if details["type"] == "missing":
        dotted_key = ".".join(map(str, key))
        return f"{key_location.file_and_line}: the key {dotted_key!r} is missing. Add it."
    return _format_invalid_value(details, location)


def _format_invalid_value(details: "ErrorDetails", location: ConfigLocation) -> str:
    key = details["loc"]
    while key not in location.lines:  # Pydantic appends the members of a union, which are not keys of the config.
        key = key[:-1]
    value = details["input"]
    error_type = details["type"]
    context = str(location.join_key(*key))
    if isinstance(value, str):
        context += f" is {redact_url(value)!r}"
    layer_key = key[_LAYER_KEY_INDEX] if len(key) > _LAYER_KEY_INDEX else None

    if error_type == "literal_error":
        choices = details["ctx"]["expected"].split("'")[1::2]
        return f"{context}. {format_suggestion(value, choices)}"
    if error_type in ("model_type", "dict_type"):
        return f"{context}. Write it as indented `key: value` lines."
    if layer_key in ("scale", "offset"):
        return f'{context}. Write a number, {{band: number}}, or "{{column}}" in quotes.'
    if layer_key == "nodata":
        return f'{context}. Write a number, a list of numbers, `none`, {{band: number}}, or "{{column}}" in quotes.'
    if error_type in ("list_type", "string_type") and isinstance(value, dict):
        return f"{context}: is a mapping. Put a value that starts with a brace in quotes."
    return f"{context}: {details['msg'].removeprefix('Value error, ')}."
