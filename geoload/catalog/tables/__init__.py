"""Parsers of scene tables and point files, and of the numbers, classes and labels in them."""
