# HySpecNet-11k: EnMAP patches of 224 bands.
name: enmap
layers:
  image:
    files: "{scene}-SPECTRAL_IMAGE.TIF"
    exclude: ["12[7-9]", "13?", "14[01]", "16[1-7]"]  # these 22 hold no data
    scale: 0.0001
    quality: {files: "{scene}-QL_QUALITY_CLOUD.TIF", drop: [1]}
