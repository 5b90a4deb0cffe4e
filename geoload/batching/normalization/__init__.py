"""The conversion of a `normalize` argument to one center and one multiplier for each channel.

`resolve.resolve_normalization` gives the mean and std of each band, and `scaling.Scaling` folds them with a layer's
scale and offset. The other modules parse provided parameters and check that they fit the data. Those that the default
mode does not need are imported on first use.
"""
