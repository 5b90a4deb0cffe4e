"""The sources of a layer's tiles: files, stores and the service, and the caches that wrap them.

Consumers hold a `layer_backend.LayerBackend`, which combines a `tile_source.TileSource` with the layer's metadata and
statistics. `openers.OPENERS` lists the kinds of dataset that `geoload.open` recognizes besides source files.
"""
