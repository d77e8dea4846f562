"""The Zarr store: its formats, its lock, and writing and reading results.

docs/reference/store.md describes the layout.
"""
