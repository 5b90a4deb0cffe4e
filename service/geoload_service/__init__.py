"""geoload's HTTP tile API. `geoload serve` runs it."""
