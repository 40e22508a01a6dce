"""Execution: kernel compilation, threads and Dask, the memory budget, checkpoints and progress."""
