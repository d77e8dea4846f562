"""Writes reference.md from the commands, the tables of methods and formats, and the docstrings.

Run it as: python docs/write_reference.py
"""

import inspect
import re
from pathlib import Path

import click

import consensus_dask as cd
from consensus_dask.cli import main
from consensus_dask.options import formats, methods

PAGE = Path(__file__).with_name("reference.md")
SHARED = ("workers", "scheduler", "cluster")
LISTED_SECTIONS = ("Parameters", "Attributes", "Returns", "Raises")
INTRODUCTION = """# Reference

Written by `docs/write_reference.py` from the commands and the docstrings, which also have examples.

## Commands

The exit status is 0 for success, 1 if anything failed, 2 for a wrong option and 130 after Ctrl-C.
Every command takes these:
"""


def table(headings, rows):
    for cells in (headings, ["---"] * len(headings), *rows):
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def option_rows(parameters):
    for option in parameters:
        value = "" if option.is_flag else option.metavar or "|".join(getattr(option.type, "choices", ["VALUE"]))
        yield "`" + f"{'/'.join(option.opts + option.secondary_opts)} {value}".strip() + "`", option.help


def commands():
    shared = [option for option in main.commands["fuse"].params if option.name in SHARED]
    yield from table(["Option", "Meaning"], option_rows(shared))
    for name, command in main.commands.items():
        arguments = [one.metavar or one.name.upper() for one in command.params if isinstance(one, click.Argument)]
        yield f"\n### {name}\n\n`consensus-dask {name} {' '.join(arguments)}`\n\n{inspect.cleandoc(command.help)}\n"
        if own := [one for one in command.params if isinstance(one, click.Option) and one.name not in SHARED]:
            yield from table(["Option", "Meaning"], option_rows(own))


def method_tables():
    yield "\n## Methods\n\nFor masks and objects, where the first of each kind is its default:\n"
    rows = [(f"`{row.name}`", row.kind, row.summary) for row in methods.FUSE_METHODS.values()]
    yield from table(["Method", "Kind", "What it finds"], rows)
    yield "\nFor tables of labels, where the first is the default:\n"
    rows = [(f"`{row.name}`", row.k, row.summary) for row in methods.COMBINE_METHODS.values()]
    yield from table(["Method", "k", "What it finds"], rows)


def exported(row):
    if isinstance(row, formats.ShapeFormat):
        return f"as `{row.option}`"
    return "yes" if row.is_writable else "no"


def format_tables():
    yield "\n## Formats"
    tables = {"Masks": formats.MASK_FORMATS, "Shapes": formats.SHAPE_FORMATS.values(), "Tables": formats.TABLE_FORMATS}
    for title, listed in tables.items():
        rows = [(row.name, " ".join(map("`{}`".format, row.suffixes)), row.summary, exported(row)) for row in listed]
        yield ""
        yield from table([title, "Suffixes", "Holds", "Exported"], rows)


def as_markdown(docstring):
    """Return a numpydoc docstring as Markdown, without its examples."""
    summary, *parts = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring))
    paragraphs = [summary]
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        if title in LISTED_SECTIONS:
            entries = [entry.partition("\n") for entry in re.split(r"\n(?=\S)", body)]
            body = "\n".join(f"- `{head.partition(' : ')[0]}`: {' '.join(text.split())}" for head, _, text in entries)
        if title != "Examples":
            paragraphs += [f"{title}:", re.sub(r"^\.\. \[\d+\]", "-", body, flags=re.MULTILINE)]
    return "\n\n".join(paragraphs)


def described(name, value):
    made_by_users = inspect.isfunction(value) or hasattr(value, "fit")
    parameters = inspect.signature(value).parameters.values() if made_by_users else ()
    call = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    properties = [
        f"- `{attribute}`: {' '.join(member.__doc__.split())}"
        for attribute, member in (vars(value).items() if inspect.isclass(value) else ())
        if hasattr(member, "__get__") and not callable(member) and attribute[0] != "_" and member.__doc__
    ]
    parts = [f"\n### cd.{name}", f"`{name}{call}`" * made_by_users, as_markdown(value.__doc__), "\n".join(properties)]
    return "\n\n".join(filter(None, parts))


def page():
    public = {name: getattr(cd, name) for name in sorted(cd.__all__, key=str.swapcase) if name != "metrics"}
    scores = inspect.getmembers(cd.metrics, lambda value: getattr(value, "__module__", "") == cd.metrics.__name__)
    public |= {f"metrics.{name}": value for name, value in scores if not name.startswith("_")}
    python = map(described, public, public.values(), strict=True)
    return "\n".join([INTRODUCTION, *commands(), *method_tables(), *format_tables(), "\n## Python", *python, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
