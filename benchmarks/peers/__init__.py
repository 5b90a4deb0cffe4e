"""Other ways to load the same batches, each tuned as an expert would, and the limits of the hardware."""
