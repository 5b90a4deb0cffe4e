# Major TOM: Sentinel-2 L2A, one file a band at 10, 20 and 60 m.
name: majortom
layers:
  image:
    files: "{scene}/{band}.tif"
    preset: sentinel-2-l2a
    offset: 0  # N9999 in the name is no real baseline; the darkest pixels are near 100, so 1000 was not added
    quality: {files: "{scene}/cloud_mask.tif", drop: [1, 2, 3]}  # thick cloud, thin cloud, shadow
