# Two Landsat 7 stacks as a time series, with training polygons.
name: landsat7
layers:
  image:
    files: "{scene}{time:%Y%j}EDC*_stack.gtif"
    bands: [B1, B2, B3, B4, B5, B7, B6, Fmask]
    nodata: -9999  # one file lost its tag
    quality: {band: Fmask, drop: [2, 4, 255]}  # shadow, cloud, fill
  mask:
    files: training_data.shp
    attribute: class
    background: ignore  # the polygons are samples, and the rest is unlabelled
