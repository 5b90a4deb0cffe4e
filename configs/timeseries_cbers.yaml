# CBERS-4 AWFI: one file for each band and date.
name: cbers
layers:
  image:
    files: "CBERS-4_AWFI_{scene}_{band}_{time}.tif"
    bands: [B13, B14, B15, B16]  # blue, green, red, near infrared
    scale: 0.0001
    quality: {band: CMASK, drop: [4], optional: true}  # only some dates have one
