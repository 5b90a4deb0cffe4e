# Sentinel-2 L2A COGs from Earth Search, with clouds masked by the scene classification.
name: sentinel2
layers:
  image:
    files: "{scene}/{band}.tif"
    preset: sentinel-2-l2a
    offset: 0  # no metadata came with the files; the darkest pixels are under 1000, so it was not added
    derive: {NDVI: "(B08 - B04) / (B08 + B04)"}
