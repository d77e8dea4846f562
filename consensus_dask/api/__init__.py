"""The public functions on arrays: they check what the caller gave, and use the caller's Dask client if there is one."""
