# Landsat Collection 2 Level-2: surface reflectance, and surface temperature in kelvin.
name: landsat8
layers:
  image:
    files: "{scene}_{band}.TIF"
    preset: landsat-c2-l2
    quality: {band: QA_PIXEL, bits: [0]}  # fill only; remove this line to mask clouds and shadows too
