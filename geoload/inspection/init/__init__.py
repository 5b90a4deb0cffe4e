"""Generation of a commented config from the files of a directory, for `geoload init`."""
