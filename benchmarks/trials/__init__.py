"""Long-running checks of correctness under faults and load. Each exits with an error on any failure."""
