# NAIP: aerial imagery in red, green, blue and near infrared.
name: naip
layers:
  image:
    files: "*.tif"
    preset: naip
    nodata: none  # some files tag 0, which is a real value in deep shadow and water
