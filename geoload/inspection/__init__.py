"""Inspection of a directory or a source before training: `init`, `check` and `preview`."""
