"""Where fits run: threads, worker processes and Dask."""
