"""Sphinx's settings. `make docs` builds the manual into docs/_site."""

import re

from sphinx.util.docutils import SphinxDirective

from consensus_dask.options import formats, methods

project = html_title = "consensus-dask"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
exclude_patterns = ["_site"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 3

default_role = "literal"  # which is what single backticks mean in the docstrings
autodoc_typehints = "none"  # the docstrings give the types, with their shapes
autodoc_member_order = "bysource"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False  # so that several names may share one entry
smartquotes = False  # which would turn the two hyphens of an option into a dash


def method_rows(command):
    if command == "fuse":
        yield "Method", "Kind", "What it finds"
        yield from ((f"`{row.name}`", row.kind, row.summary) for row in methods.FUSE_METHODS.values())
    else:
        yield "Method", "k", "What it finds"
        yield from ((f"`{row.name}`", row.k, row.summary) for row in methods.COMBINE_METHODS.values())


def format_rows(content):
    yield "Format", "Read from", "Holds", "Exported with"
    rows = {"masks": formats.MASK_FORMATS, "shapes": formats.SHAPE_FORMATS.values(), "tables": formats.TABLE_FORMATS}
    for row in rows[content]:
        if content == "shapes":
            exported = f"`--format {row.option}`"
        else:
            option = "--format" if content == "masks" else "--tables"
            exported = f"`{option} {row.suffixes[-1 if content == 'masks' else 0][1:]}`" * row.is_writable
        yield row.name, " ".join(f"`{suffix}`" for suffix in row.suffixes), row.summary, exported


def table_directive(rows_of):
    """Return a directive that shows rows from the package's own tables, so that the manual can't fall behind."""

    class Table(SphinxDirective):
        required_arguments = 1

        def run(self):
            headings, *rows = rows_of(self.arguments[0])
            lines = ["| " + " | ".join(cells) + " |" for cells in (headings, ["---"] * len(headings), *rows)]
            return self.parse_text_to_nodes("\n".join(lines))

    return Table


def link_pages(_app, _what, _name, _value, _options, lines):
    """Turn the paths of pages in a docstring into links."""
    lines[:] = [re.sub(r"docs(/[\w/-]+)\.md", r":doc:`\1`", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", link_pages)
    app.add_directive("method-table", table_directive(method_rows))
    app.add_directive("format-table", table_directive(format_rows))
