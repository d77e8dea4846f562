"""Finding and reading inputs, and the Zarr store."""
