"""The command and its subcommands."""

import atexit
import gc
import warnings
from typing import Any

import click

from consensus_dask.cli import clusterings, demo, masks, outputs
from consensus_dask.cli.terminal import showing_the_log
from consensus_dask.errors import InputError, PartlyFailed


class Commands(click.Group):
    """The group of subcommands. It reports a user's mistake or a storage error as a message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run a subcommand, and turn the errors that a user can act on into messages."""
        gc.set_threshold(50_000)  # by default, a third of a small job or a long listing goes on looking for cycles
        atexit.register(gc.freeze)  # and half a second more at the exit
        try:
            with showing_the_log(), warnings.catch_warnings(action="ignore", category=PartlyFailed):  # they are printed
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo(f"\nStopped.{_resume_hint(ctx)}", err=True)
            raise SystemExit(130) from None
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError, click.ClickException, click.exceptions.Exit:
            raise
        except Exception as error:
            from consensus_dask.io.urls import is_storage_trouble

            if isinstance(error, OSError) or is_storage_trouble(error):
                raise click.ClickException(f"{str(error).rstrip('.')}.{_resume_hint(ctx)}") from error
            raise


def _resume_hint(context: click.Context) -> str:
    """Return a sentence to append to an error, saying that the command can resume. For others it is empty."""
    kept_by_command = {"fuse": "images and tiles", "combine": "parts of a file", "cluster": "parts of a file"}
    kept = kept_by_command.get(str(context.invoked_subcommand))
    return f" Any finished {kept} are kept, and the same command resumes." if kept else ""


@click.group(
    cls=Commands,
    commands=[*masks.COMMANDS, *clusterings.COMMANDS, *outputs.COMMANDS, *demo.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="consensus-dask")
def main() -> None:
    """Merge many experts' masks, boxes or clusterings into one consensus, and score the experts."""
