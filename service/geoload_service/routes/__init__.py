"""The routes under /datasets.

The `name=` of a route is its OpenAPI operation id and its metric label, so it must not change.
"""
