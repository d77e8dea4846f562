"""The steps of `fuse`."""
