"""Dask graphs: batches of images, tiles and subproblems; resuming; the choice of cluster."""
