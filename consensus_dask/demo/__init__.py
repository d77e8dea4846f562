"""Generated files for the demo and the tutorials. No person drew or labelled any of them."""

from consensus_dask.demo.masks import generate, write_corpus

__all__ = ["generate", "write_corpus"]
