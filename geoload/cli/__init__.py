"""The `geoload` command."""
