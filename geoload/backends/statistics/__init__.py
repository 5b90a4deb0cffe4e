"""Band statistics, class locations and the detection of untagged fill values."""
