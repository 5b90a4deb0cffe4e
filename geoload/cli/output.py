"""The printing of the commands' results."""

from typing import TextIO

from geoload.errors import escape_control_characters


def print_text(text: str, file: TextIO | None = None) -> None:
    """Print `text` with control characters escaped, since names from users' files could otherwise drive a terminal."""
    print(escape_control_characters(text), file=file)
