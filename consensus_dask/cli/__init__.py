"""The command line: options and messages. Commands import the library only when they run, so `--help` is quick."""

from consensus_dask.cli.commands import main

__all__ = ["main"]
