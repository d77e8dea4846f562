"""Merge many experts' segmentations into one consensus, and score the experts."""

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so that `--help` waits for no library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
