"""The kernels that zoom and rotate windows while copying them from their tiles.

`mappings` defines the geometry. `bilinear` resamples images, one `source_blocks.SourceBlock` at a time, and `nearest`
resamples labels.
"""
