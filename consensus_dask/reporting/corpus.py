"""The report on a fused corpus, which leads with what to do: the masks to look at, and the experts to talk to."""

from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.words import HEADINGS, counted
from consensus_dask.model.agreement import TWO_EXPERTS_NOTE
from consensus_dask.plotting import charts
from consensus_dask.plotting.scenes import CONFIDENCE_COLORMAP, EXPERT_COLOURS
from consensus_dask.reporting import page
from consensus_dask.reporting.cards import Card
from consensus_dask.reporting.habits import describe_habits
from consensus_dask.segmentation.scores.pooling import describe_standings
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.store.results import Results
from consensus_dask.store.tables import MAIN_SCORES

MAX_EXPERTS_IN_MATRIX = 30  # those with the most images; the export has every pair


class ExpertsSection(NamedTuple):
    """What the page shows of experts who are the same people throughout. The charts are data URLs."""

    intervals_chart: str
    standings: str
    habits: page.Table
    pairs_chart: str | None


def corpus_page(results: Results[Any], cards: list[Card], drawing_errors: dict[str, str]) -> bytes:
    """Return the HTML report on a fused corpus: its suspect masks, experts, classes, disputes and failures.

    `cards` has the pictures of the images to show, and `drawing_errors` the cause for each that could not be drawn.
    """
    images, has_counts = results.images, results.contents.tables.has_counts
    experts = results.experts.filter([*MAIN_SCORES, "standing"])
    if len(results):
        experts = experts.sort_values("reliability", ascending=not results.pooled, kind="stable")
    if results.pooled:
        n_experts: float = len(experts)
    else:  # the experts differ from image to image
        n_experts = round(images["experts"].mean(), 1) if len(images) else 0

    disputes = images["dispute"][images["experts"] > 1].dropna()
    is_compared = not images["unchecked"].all()
    agreement, overlap = None, None
    if len(disputes):
        agreement = 1 - disputes.mean()
        score = "dice" if results.options["kind"] == "classes" else "object_f1"
        if results.options["kind"] == "segments" or not has_counts:  # otherwise that is the agreement itself
            overlap = HEADINGS[score], results.scores[score].groupby("image").mean()[disputes.index].mean()
    suspects = results.suspects.query("not corrected").dropna(subset="suspicion") if has_counts else None
    has_people = has_counts and is_compared and results.pooled

    failures = pd.Series(results.failures | drawing_errors, dtype=str).rename_axis("image").to_frame("cause")
    outlined_experts = dict.fromkeys(name for card in cards for name, *_ in card.outlines)
    return page.render(
        "corpus.html",
        title=results.store.url.rpartition("/")[2],
        results=results,
        has_counts=has_counts,
        of_objects=results.options["kind"] == "objects",
        is_compared=is_compared,
        agreement=agreement,
        overlap=overlap,
        n_experts=n_experts,
        remarks=_caveats(results),
        suspects=None if suspects is None else page.format_table(suspects.drop(columns="corrected")),
        suspect_of={} if suspects is None else _chief_suspects(suspects, cards),
        people=_experts_section(results, experts) if has_people else None,
        experts_chart=page.chart_url(charts.plot_experts, experts) if is_compared and not has_people else None,
        experts=page.format_table(experts.filter(MAIN_SCORES)),
        classes=page.format_table(_classes(results) if has_counts else pd.DataFrame()),
        class_colours=_class_colours(results),
        class_scores=page.format_table(
            results.class_scores.drop(columns=_amount(results)) if has_people else pd.DataFrame()
        ),
        disputes_chart=page.chart_url(charts.plot_disputes, disputes) if len(disputes) else None,
        review=page.format_table(images[["dispute", "experts"]]),
        failures=page.format_table(failures),
        cards=cards,
        colour=dict(zip(outlined_experts, cycle(EXPERT_COLOURS))),
        colour_bar=_colour_bar_url(),
    )


def _chief_suspects(suspects: pd.DataFrame, cards: list[Card]) -> dict[str, object]:
    """Return, for each drawn image that has one, the expert whose mask is the likeliest mistake."""
    masks = suspects.query("suspicion > 0").index.to_frame(index=False).drop_duplicates("image")
    masks = masks[masks["image"].isin([card.name for card in cards])]
    return dict(zip(masks["image"], masks["expert"], strict=True))


def _experts_section(results: Results[Any], ranked: pd.DataFrame) -> ExpertsSection:
    """Draw and describe the experts, whose main scores `ranked` has with the most reliable first."""
    busiest = ranked.index[ranked.index.isin(ranked["images"].nlargest(MAX_EXPERTS_IN_MATRIX).index)]
    matrix = results.pairs["agreement"].unstack().reindex(index=busiest, columns=busiest).astype(float)
    habits = describe_habits(results.experts.loc[ranked.index], results.class_scores, _amount(results))
    n_rows = min(len(ranked), charts.MAX_BARS)
    return ExpertsSection(
        intervals_chart=page.chart_url(charts.plot_intervals, ranked, height=1.0 + 0.25 * n_rows),
        standings="" if results.contents.tables.has_only_two_experts else describe_standings(ranked["standing"]),
        habits=page.format_table(habits.to_frame("habits")),
        pairs_chart=page.chart_url(charts.plot_pairs, matrix.fillna(matrix.T), height=4.6)
        if len(results.pairs)
        else None,
    )


def _classes(results: Results[Any]) -> pd.DataFrame:
    """Return a row a class: how many images have it, and the experts' mean scores, weighted by pixels or objects."""
    scores = results.class_scores.filter(["dice", "iou", "object_f1"])
    weights = results.class_scores[_amount(results)] + 1
    table = scores.mul(weights, axis=0).groupby("class").sum().div(weights.groupby("class").sum(), axis=0)
    n_images = results.images_by_class()
    table["images"] = [n_images[value] for value in table.index]
    return table.sort_values(table.columns[0], kind="stable").rename(index=str)


def _class_colours(results: Results[Any]) -> list[tuple[int | str, str]]:
    """Return the classes that have a colour in the experts' files, with that colour."""
    colours = results.class_colours() if isinstance(results, MaskResults) else {}
    background = results.options.get("background")
    return [each for each in colours.items() if str(each[0]) != str(background)][: page.MAX_ROWS]


def _amount(results: Results[Any]) -> str:
    """Return the column of the class scores that says how much of a class there is."""
    return "objects" if results.options["kind"] == "objects" else "pixels"


def _caveats(results: Results[Any]) -> list[str]:
    """Return a sentence for each reason to read the report with care, such as an unfinished run or unproven images."""
    images, tables = results.images, results.contents.tables
    caveats = []
    if not results.finished:
        caveats.append("The run has not finished: this page shows the images done so far.")
    if not tables.has_counts:
        caveats.append("This store has format 1, whose scores are against the consensus. Fuse again to find suspects.")
    if tables.has_only_two_experts:
        caveats.append(TWO_EXPERTS_NOTE)
    if results.not_fused:
        caveats.append(f"Not fused: {counted(results.not_fused)}.")
    counts = {
        "Images with one expert, which are unchecked and count in no score": images["unchecked"].sum(),
        "Images that a curator has corrected, where the experts are scored against that": images["corrected"].sum(),
        "Images not proven optimal": (images["gap"] > 0).sum(),
        "Images on which EM did not converge": (~images["converged"]).sum(),
    }
    return caveats + [f"{description}: {count:,}." for description, count in counts.items() if count]


def _colour_bar_url() -> str:
    """Return the data URL of a strip of the colours that stand for a confidence from 0 to 1."""
    from matplotlib import colormaps

    strip = colormaps[CONFIDENCE_COLORMAP](np.linspace(0, 1, 64)[None], bytes=True)
    return page.picture_url(strip, lossless=True)
