"""Cataloging: from a config to its scenes and layers, and to the files that each frame reads.

`builder.build_catalog` is the entry point. Each subpackage imports only those after it: `layers`, `alignment`,
`metadata`, `discovery`, `tables`.
"""
