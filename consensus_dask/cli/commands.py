"""The command and its subcommands."""

from typing import Any

import click

from consensus_dask.cli import clusterings, masks, outputs
from consensus_dask.errors import InputError


class Commands(click.Group):
    """Users' mistakes and troubles with storage end in a message, not a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nStopped." + " The same command again resumes." * (ctx.invoked_subcommand == "fuse"), err=True)
            raise SystemExit(130) from None
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=Commands,
    commands=[*masks.COMMANDS, *clusterings.COMMANDS, *outputs.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="consensus-dask")
def main() -> None:
    """Merge many experts' segmentations or clusterings into one consensus, and score the experts."""
