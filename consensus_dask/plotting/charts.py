"""Charts, each drawn on the matplotlib axes that it is given."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from consensus_dask.core.types import Array, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

TEXT_COLOUR = "#334155"
GRID_COLOUR = "#e2e8f0"
BLUE = "#2563eb"
RED = "#dc2626"
# Keyword arguments for any text. Without `parse_math`, a name with dollar signs would be set as a formula.
TEXT_STYLE: dict[str, Any] = {"color": TEXT_COLOUR, "fontsize": 9.5, "parse_math": False}

# Limits that keep a chart legible and its file small, at the price of showing less.
MAX_POINTS = 2_000
MAX_NAMED_POINTS = 16
MAX_NAME_LENGTH = 24
MAX_BARS = 30
MAX_LABELLED_CELLS = 8  # along a side of a heat map


def plot_experts(axes: Axes, table: pd.DataFrame) -> None:
    """Draw a scatter plot of `reliability` against `fineness`, with a point for each row of the experts' table.

    A few experts are all named. Among many, only the least reliable is, and none if a row is an (image, expert) pair.
    """
    table = table[["fineness", "reliability"]].dropna().sort_values("reliability", kind="stable")
    table = table.iloc[:: len(table) // MAX_POINTS + 1]
    are_few = len(table) <= MAX_NAMED_POINTS
    size, alpha, x_padding = (48, 1, 1.3) if are_few else (16, 0.45, 1.1)
    fineness, reliability = table.to_numpy().T
    axes.axvline(0, color=TEXT_COLOUR, linewidth=0.6)
    axes.scatter(fineness, reliability, s=size, color=BLUE, alpha=alpha, linewidths=0, zorder=3)

    x_limit = x_padding * max([0.02, *table["fineness"].abs()])
    low, high = (table["reliability"].min(), table["reliability"].max()) if len(table) else (0, 1)
    y_margin = max(0.15 * (high - low), 0.01)
    axes.set(xlim=(-x_limit, x_limit), ylim=(low - y_margin, high + y_margin))
    _style_axes(axes, "fineness (coarser ← 0 → finer)", "reliability")
    if are_few:
        _name_points(axes, table)
    elif table.index.nlevels == 1:
        _name_points(axes, table.head(1))


def _name_points(axes: Axes, points: pd.DataFrame) -> None:
    """Write each row's name beside its point, given by the table's two columns, moving it up past names in the way."""
    line_height, name_width = 0.05, 0.25  # like the positions of the names, in fractions of the axes
    placed: list[tuple[float, float]] = []
    for name, x, y in points.itertuples():
        point_x, point_y = axes.transLimits.transform((x, y))
        text_y = point_y
        for other_x, other_y in sorted(placed, key=lambda position: position[1]):
            if abs(point_x - other_x) < name_width and abs(text_y - other_y) < line_height:
                text_y = other_y + line_height
        placed.append((point_x, text_y))
        offset, alignment = (0.025, "left") if point_x < 0.7 else (-0.025, "right")
        leader_line = {"arrowstyle": "-", "color": TEXT_COLOUR, "linewidth": 0.4}
        axes.annotate(
            shorten_name(name),
            (x, y),
            (point_x + offset, text_y),
            textcoords=axes.transAxes,
            ha=alignment,
            va="center",
            arrowprops=leader_line if text_y != point_y else None,
            **TEXT_STYLE,
        )


def plot_intervals(axes: Axes, ranked: pd.DataFrame) -> None:
    """Draw each expert's `reliability` with its interval, from the top down. Of many, only both ends are shown."""
    if len(ranked) > MAX_BARS:
        ranked = pd.concat([ranked.head(MAX_BARS // 2), ranked.tail(MAX_BARS // 2)])
        axes.axhline(MAX_BARS // 2 - 0.5, color=TEXT_COLOUR, linewidth=0.6, linestyle=":")
    rows = np.arange(len(ranked))
    colours = [RED if standing == "below" else BLUE for standing in ranked["standing"]]
    axes.hlines(rows, ranked["reliability_low"], ranked["reliability_high"], colours, linewidth=2, alpha=0.5)
    axes.scatter(ranked["reliability"], rows, s=28, color=colours, zorder=3)
    axes.set_yticks(rows, map(shorten_name, ranked.index), parse_math=False)
    axes.set_ylim(len(ranked) - 0.5, -0.5)
    _style_axes(axes, "reliability, with its 95% interval", "")


def plot_pairs(axes: Axes, matrix: pd.DataFrame) -> None:
    """Draw the agreement of each two experts as a heat map. Pairs who never met are left blank."""
    image = axes.imshow(matrix.to_numpy(), "Blues", interpolation="none")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(range(len(matrix)), map(shorten_name, matrix.index), parse_math=False)
    if len(matrix) <= MAX_LABELLED_CELLS:
        for (row, column), value in np.ndenumerate(matrix.to_numpy()):
            if not np.isnan(value):
                colour = "white" if np.asarray(image.norm(value)) > 0.6 else TEXT_COLOUR
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=9)
    _add_colour_bar(axes, image, "agreement")
    _style_axes(axes, "", "")
    axes.tick_params(axis="x", labelrotation=90)
    axes.grid(False)


def plot_disputes(axes: Axes, disputes: pd.Series[float]) -> None:
    """Draw a histogram of the images' disputes, without the images that have none."""
    disputes = disputes.dropna()
    bin_edges = np.linspace(0, max([0.01, *disputes]) * 1.05, 25)
    axes.hist(disputes, bin_edges.tolist(), color=BLUE, rwidth=0.9, zorder=3)
    axes.locator_params(axis="y", integer=True)
    _style_axes(axes, "dispute", "images")


def plot_clusters(axes: Axes, table: pd.DataFrame) -> None:
    """Draw a bar for the `size` of each of the largest clusters in the table, shaded by its `stability`."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    shown = table.nlargest(MAX_BARS, "size")
    colour_scale = ScalarMappable(Normalize(0, 1), "Blues")
    colours = colour_scale.to_rgba(shown["stability"].to_numpy())
    axes.bar(shown.index.astype(str), shown["size"], color=colours, edgecolor=TEXT_COLOUR, linewidth=0.4, zorder=3)
    _style_axes(axes, f"cluster (the {MAX_BARS} largest)" if len(table) > MAX_BARS else "cluster", "items")
    axes.tick_params(axis="x", labelrotation=90 if len(shown) > 15 else 0)
    axes.grid(False, axis="x")
    _add_colour_bar(axes, colour_scale, "stability")


def plot_coassociation(axes: Axes, matrix: Array, labels: Ints) -> None:
    """Draw a co-association matrix, of shape (n_items, n_items), as a heat map with a frame round each cluster.

    The items must be ordered by cluster. `labels` has each item's cluster, or -1 for noise, which gets no frame.
    """
    from matplotlib.patches import Rectangle

    _add_colour_bar(axes, axes.imshow(matrix, "Blues", vmin=0, vmax=1, interpolation="none"), "co-association")
    starts = np.flatnonzero(np.diff(labels, prepend=-2))  # -2 is no label, so the first item starts a block
    sizes = np.diff(starts, append=len(labels))
    block_labels = labels[starts]
    for start, size in zip(starts[block_labels >= 0], sizes[block_labels >= 0], strict=True):
        axes.add_patch(Rectangle((start - 0.5, start - 0.5), size, size, fill=False, color=RED, linewidth=0.6))
    fits_a_name = sizes > len(labels) / 30
    centres = starts + sizes / 2 - 0.5
    names = [str(label) if label >= 0 else "noise" for label in block_labels[fits_a_name]]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(centres[fits_a_name], names)
    _style_axes(axes, "items, by cluster", "")
    axes.grid(False)


def shorten_name(name: object) -> str:
    """Return a table's index value as printable text for a chart, with the middle of a long one left out."""
    text = " / ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    if len(text) <= MAX_NAME_LENGTH:
        return text
    half = MAX_NAME_LENGTH // 2
    return f"{text[:half]}…{text[-(half - 1) :]}"


def _add_colour_bar(axes: Axes, colour_scale: ScalarMappable, title: str) -> None:
    """Add a titled colour bar beside the axes, in the charts' style."""
    bar = axes.figure.colorbar(colour_scale, ax=axes, shrink=0.8)
    _style_axes(bar.ax, "", title)  # this hides the bar's outline too, which is one of its spines
    bar.ax.grid(False)


def _style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    """Label the axes, and give them the look that all charts share: a faint grid, and no frame or tick marks."""
    axes.set_xlabel(x_label, **TEXT_STYLE)
    axes.set_ylabel(y_label, **TEXT_STYLE)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=9, colors=TEXT_COLOUR)
    axes.grid(color=GRID_COLOUR)


def plot_by_k(axes: Axes, by_k: pd.DataFrame, chosen_k: int) -> None:
    """Draw a curve over k for each column of a table, and mark the k of the result."""
    for (name, curve), colour in zip(by_k.items(), (BLUE, RED, TEXT_COLOUR, "#0d9488"), strict=False):
        axes.plot(by_k.index, curve, marker="o", markersize=3, color=colour, label=str(name), zorder=3)
    axes.axvline(chosen_k, color=TEXT_COLOUR, linestyle=":", linewidth=1)
    axes.locator_params(axis="x", integer=True)
    values = by_k.fillna(0).to_numpy(float)
    axes.set_ylim(min(values.min(), 0) * 1.05, max(values.max(), 1) * 1.05)
    axes.legend(frameon=False, fontsize=9, labelcolor=TEXT_COLOUR)
    _style_axes(axes, "k, the number of clusters", "")


def plot_splits(axes: Axes, labels_by_k: pd.DataFrame) -> None:
    """Draw how clusters split: a row of dots for each column k of some items' labels, joined where items pass."""
    ks = labels_by_k.columns.tolist()
    ordered = labels_by_k.sort_values(ks).reset_index(drop=True)
    places = {k: ordered.index.to_series().groupby(ordered[k]).median() for k in ks}
    for row, k in enumerate(ks):
        axes.scatter(
            places[k],
            [row] * len(places[k]),
            12 + 500 * ordered[k].value_counts(normalize=True).sort_index(),
            BLUE,
            zorder=3,
        )
    for row, (k, finer) in enumerate(pairwise(ks)):
        for parent, child, size in ordered.groupby([k, finer]).size().reset_index().to_numpy().tolist():
            ends = places[k][parent], places[finer][child]
            axes.plot(ends, (row, row + 1), color=TEXT_COLOUR, alpha=0.45, linewidth=0.3 + 14 * size / len(ordered))
    axes.set_yticks(range(len(ks)), list(map(str, ks)))
    axes.set_xticks([])
    axes.margins(0.08)
    axes.invert_yaxis()
    _style_axes(axes, "clusters, by size", "k")
