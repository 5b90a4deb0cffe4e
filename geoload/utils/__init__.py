"""Helpers that have no knowledge of imagery."""
