"""Writes reference.md from the commands' options and the docstrings: python docs/write_reference.py"""

import inspect
import re
from pathlib import Path

import click

import consensus_dask as cd
from consensus_dask.cli import main

PAGE = Path(__file__).with_name("reference.md")
SHARED = ("workers", "scheduler", "cluster")
INTRODUCTION = """# Reference

Written by `docs/write_reference.py` from the commands and the docstrings.

## Commands

The exit status is 0 for success, 1 if anything failed, 2 for a wrong option and 130 after Ctrl-C.
Every command takes these:
"""


def options(parameters):
    yield from ("| Option | Meaning |", "|---|---|")
    for option in parameters:
        value = "" if option.is_flag else option.metavar or "|".join(getattr(option.type, "choices", ["VALUE"]))
        cells = "`" + f"{'/'.join(option.opts + option.secondary_opts)} {value}".strip() + "`", option.help
        yield "| {} | {} |".format(*(cell.replace("|", "\\|") for cell in cells))


def commands():
    yield from options(option for option in main.commands["fuse"].params if option.name in SHARED)
    for name, command in main.commands.items():
        arguments = [one.metavar or one.name.upper() for one in command.params if isinstance(one, click.Argument)]
        yield f"\n### {name}\n\n`consensus-dask {name} {' '.join(arguments)}`\n\n{inspect.cleandoc(command.help)}\n"
        if own := [one for one in command.params if isinstance(one, click.Option) and one.name not in SHARED]:
            yield from options(own)


def described(name, value):
    made_by_users = inspect.isfunction(value) or hasattr(value, "fit")
    parameters = inspect.signature(value).parameters.values() if made_by_users else ()
    call = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    text = inspect.cleandoc(value.__doc__).partition("\n\nExamples:")[0]
    text = re.sub(r"^(Args|Attributes):$", r"\1:\n", text.replace("\n        ", " "), flags=re.MULTILINE)
    text = re.sub(r"^    ([\w, ]+):", r"- `\1`:", text, flags=re.MULTILINE)
    return f"\n### cd.{name}\n\n" + f"`{name}{call}`\n\n" * made_by_users + text


def page():
    public = {name: getattr(cd, name) for name in sorted(cd.__all__, key=str.swapcase) if name != "metrics"}
    scores = inspect.getmembers(cd.metrics, lambda value: getattr(value, "__module__", "") == cd.metrics.__name__)
    public |= {f"metrics.{name}": value for name, value in scores if not name.startswith("_")}
    return "\n".join([INTRODUCTION, *commands(), "\n## Python", *map(described, public, public.values()), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
