"""The steps of `export` for a corpus."""
