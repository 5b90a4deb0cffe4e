"""Parallel execution: `map_in_threads` within a process, and the `Executor` protocol for forks and Dask workers."""
