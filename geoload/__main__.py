"""The entry point of `python -m geoload`."""

from geoload.cli.main import main

main()
