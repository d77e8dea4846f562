"""What the commands print. Names come from users' files, so nothing is read as markup or as a terminal's command."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
import pandas as pd
from rich import progress as bars
from rich.console import Console

from consensus_dask.cli.terminal import say as say
from consensus_dask.core.words import HEADINGS, count, counted, listed
from consensus_dask.execution.images import Progress
from consensus_dask.io.exports.destination import ExportSummary
from consensus_dask.model.agreement import TWO_EXPERTS_NOTE
from consensus_dask.segmentation.scores.evaluation import ALL_EXPERTS, CONSENSUS, REFERENCE, Evaluation
from consensus_dask.segmentation.scores.pooling import describe_standings
from consensus_dask.store.tables import MAIN_SCORES, Tables
from consensus_dask.workflows.fusing.preview import Preview
from consensus_dask.workflows.fusing.request import Decision
from consensus_dask.workflows.fusing.summary import Overview

if TYPE_CHECKING:
    from consensus_dask.workflows.clusterings.running import Clustered
    from consensus_dask.workflows.clusterings.stored import ClusteringEvaluation

# How many are printed before the rest is only counted, so that a summary fits a screen.
LISTED = 5
LISTED_FAILURES = 20
LISTED_EXPERTS = 40


def preview(found: Preview) -> None:
    """Print a dry run: who has which image, how they would be fused, and what would fail."""
    images = found.experts
    experts = Counter(sorted(expert for has in images.values() for expert in has))
    say(f"{count(len(images), 'image')}, {count(len(experts), 'expert') if experts else 'with unnamed experts'}.")
    if experts:
        shown = sorted(images, key=lambda name: len(images[name]))[:LISTED_FAILURES]
        rows = [["x" if expert in images[name] else "-" for expert in experts] for name in shown]
        table = pd.DataFrame([*rows, list(map(str, experts.values()))], [*shown, "(images)"], list(experts))
        say("\n" + table.to_string(max_cols=LISTED_EXPERTS))
        if len(shown) < len(images):
            say(f"Those {len(shown)} images have the fewest experts.")
        if alone := [name for name, has in images.items() if len(has) == 1]:
            say(f"\nOnly one expert, so nothing to merge, for {count(len(alone), 'image')}: {listed(alone, LISTED)}.")
    say("")
    say(str(found.decision) if isinstance(found.decision, Decision) else f"The run would stop: {found.decision}")
    failed(found.failures, "would fail")
    say(f"\nAll files were looked for, and those of {count(found.opened, 'image')} were read. Nothing was written.")


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """Yield a function that shows progress: as a bar on a terminal, and in a log as a line for each tenth."""
    if not sys.stderr.isatty():
        last_done = 0

        def log(done: int, total: int) -> None:
            nonlocal last_done
            if total >= 1_000 and 10 * done // total > 10 * last_done // total:
                click.echo(f"{title}: {done:,} of {total:,}", err=True)
            last_done = done

        yield log
        return
    columns = title, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    bar = bars.Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task(title)

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()  # only now, so that what is said before the work begins stands above the bar

    try:
        yield advance
    finally:
        bar.stop()


def summary(found: Overview, out: str, seconds: float) -> None:
    """Print what a `fuse` run did: the counts, the experts' scores, what to look at, and the failures."""
    tables = found.tables
    rest = {"already finished": found.skipped, "failed": len(tables.failures)}
    others = "".join(f", {number:,} {words}" for words, number in rest.items() if number)
    n_fused = len(tables.images) - found.skipped
    say(f"Fused {count(n_fused, 'image')}{others}, in {seconds:.1f} s. The results are in {out}.")
    if found.left_out:
        say(f"The input no longer has {count(found.left_out, 'image')}: such results are kept, but left out.")
    if found.not_fused:
        say(f"Not fused: {counted(found.not_fused)}.")
    if len(tables.images):
        _experts(tables, out)
        _what_to_look_at(tables, "Work" if found.kind == "objects" else "Masks")
        _solver_status(tables.images)
    failed(dict(sorted(tables.failures.items())))


def _experts(tables: Tables, out: str) -> None:
    """Print the table of experts and who can be told apart, or why there is no such table."""
    if tables.images["unchecked"].all():
        say("\nNo image has two experts' masks, so nothing was merged. Does the pattern split the names rightly?")
        return
    if not tables.pooled:
        say("\nThe experts are not the same from image to image, so their scores are not pooled.")
        say(f"Each image's are in consensus_dask.open_results({out!r}).scores.")
        return
    experts = tables.experts.sort_values("reliability", ascending=False, kind="stable")
    _table(experts.filter(MAIN_SCORES), "Experts")
    say(TWO_EXPERTS_NOTE if tables.has_only_two_experts else describe_standings(experts["standing"]))


def _what_to_look_at(tables: Tables, what: str) -> None:
    """Print the likeliest mistakes, the most disputed images, and those that are corrected or unchecked."""
    images, suspects = tables.images, tables.suspects.query("suspicion > 0 and not corrected").head(LISTED)
    say("")
    if len(suspects):
        rows = suspects.reset_index().itertuples()
        masks = [f"{row.expert}/{row.image} ({row.reliability:.3f})" for row in rows]
        say(f"{what} to look at first, with {'its' if what == 'Work' else 'their'} reliability: {listed(masks)}")
    if len(disputes := images["dispute"][~images["corrected"]].dropna().head(LISTED)):
        say("Most disputed: " + listed([f"{name} ({value:.3f})" for name, value in disputes.items()]))
    for column, words in (("corrected", "Corrected"), ("unchecked", "Unchecked by any second expert")):
        if names := sorted(images.index[images[column]]):
            say(f"{words}, {count(len(names), 'image')}: {listed(names, LISTED)}.")


def _solver_status(images: pd.DataFrame) -> None:
    """Print the images that were not proven optimal, and those on which EM did not converge."""
    if len(gaps := images["gap"][images["gap"] > 0].sort_values(ascending=False, kind="stable")):
        unproven = listed([f"{name} (gap {100 * gap:.2g}%)" for name, gap in gaps.items()], LISTED)
        say(f"Not proven optimal, {count(len(gaps), 'image')}: {unproven}. --time-limit allows a longer search.")
    elif images["optimal"].any():
        say("Every integer program was solved to proven optimality.")
    if unconverged := images.index[~images["converged"]].tolist():
        say(f"EM did not converge on {count(len(unconverged), 'image')}: {listed(unconverged, LISTED)}.")


def _table(table: pd.DataFrame, title: str) -> None:
    """Print a table of scores after an empty line, with `title` above its rows' names."""
    table = table.rename(columns=HEADINGS).rename_axis(columns=title)
    table.index = table.index.set_names([None] * table.index.nlevels)
    say("\n" + table.to_string(float_format="{:.3f}".format, na_rep="-", max_rows=LISTED_EXPERTS))


def failed(failures: dict[str, str], verb: str = "failed", noun: str = "image") -> None:
    """Print the first failures with their causes."""
    if failures:
        say(f"\n{count(len(failures), noun)} {verb}:")
    for name, cause in list(failures.items())[:LISTED_FAILURES]:
        say(f"  {name}: {cause}")
    if len(failures) > LISTED_FAILURES:
        say(f"  and {len(failures) - LISTED_FAILURES:,} more")


def evaluation(scored: Evaluation) -> None:
    """Print an evaluation: the mean scores, the experts against the reference and each other, and κ and α."""
    against = "the reference" if "experts" in scored.means.index else "the experts"
    of_objects = scored.kind == "objects"
    measure = "F1" if of_objects else "Dice"
    rows = {"pairs": "experts' pairs", "consensus": f"consensus ({scored.method})"}
    if scored.images:
        say(f"Means over {scored.images:,} of the store's {count(scored.stored_images, 'image')}, against {against}:\n")
        table = scored.means.rename(index=rows, columns=HEADINGS).rename_axis(None)
        say(table.to_string(float_format="{:.4f}".format, na_rep="-", col_space=8))
        say("\nHigher is better." if of_objects else "\nLower is better for VoI, GCE and BDE, and higher for the rest.")
    _pooled_scores("the reference", scored.reference_experts, scored.reference_classes)
    _pooled_scores("the consensus of the other experts", scored.experts, scored.classes)
    if scored.reference_lead:
        say(_verdict("objects" if of_objects else "masks", measure, *scored.reference_lead))
    if len(scored.experts) or len(scored.reference_experts):
        unit = f"in {scored.unit}" if scored.unit else "left out, since the images' pixel sizes have different units"
        distances = f" HD95 and MSD, the mean surface distance, are {unit}." * ("hd95" in scored.experts)
        say(f"\nLow and high are {measure}'s 95% interval. F1, precision, recall and PQ count objects.{distances}")
    if not math.isnan(scored.fleiss_kappa):
        kappa, alpha = scored.fleiss_kappa, scored.krippendorff_alpha
        items = "objects" if of_objects else "pixels"
        say(f"Over all {items}, Fleiss's κ is {kappa:.4f} and Krippendorff's α is {alpha:.4f}.")
    if not scored.finished:
        say("The run that made this store has not finished.")
    failed(scored.failures)


def _pooled_scores(against: str, experts: pd.DataFrame, classes: pd.DataFrame) -> None:
    """Print the experts' pooled scores, and if there are several classes, those of all experts for each."""
    if len(experts):
        say(f"\nAgainst {against}, pooled over the images:")
        _table(experts.rename(columns={"object_f1": "F1"}), "Experts")
    if len(classes.index.unique("class")) > 1:
        _table(classes[classes.index.isin([ALL_EXPERTS, CONSENSUS, REFERENCE], level="expert")], "Classes")


def _verdict(what: str, measure: str, lead: float, low: float, high: float) -> str:
    """Say whether the reference's masks are as close to the others' consensus as an expert's are."""
    if low > 0 or high < 0:
        finding = f"The reference's {what} are {'better' if low > 0 else 'worse'} than a typical expert's"
    else:
        finding = f"These images can't tell the reference's {what} from a typical expert's"
    return f"\n{finding}: their {measure} differs by {lead:+.3f} (95% interval {low:+.3f} to {high:+.3f})."


def evaluation_as_json(scored: Evaluation) -> None:
    """Print an evaluation as JSON, with each of its pooled tables as a list of rows."""
    rows = json.loads(scored.means.to_json(orient="index", double_precision=15))
    about = {"method": scored.method, "images": scored.images, "finished": scored.finished}
    tables = {
        "by_expert": scored.experts,
        "by_class": scored.classes,
        "reference_by_expert": scored.reference_experts,
        "reference_by_class": scored.reference_classes,
    }
    pooled = {name: json.loads(table.reset_index().to_json(orient="records")) for name, table in tables.items()}
    chance = {"fleiss_kappa": scored.fleiss_kappa, "krippendorff_alpha": scored.krippendorff_alpha}
    figures = {name: None if math.isnan(value) else value for name, value in chance.items()}
    rest = {"reference_lead": scored.reference_lead, "unit": scored.unit, "failures": scored.failures}
    click.echo(json.dumps(about | rows | pooled | figures | rest, indent=2))


def clustering_evaluation(scored: ClusteringEvaluation, as_json: bool) -> None:
    """Print a clustering's agreement with its members or a reference."""
    if as_json:
        rows = json.loads(scored.scores.reset_index().to_json(orient="records", double_precision=15))
        click.echo(json.dumps({"reference": scored.reference, "scores": rows}, indent=2))
        return
    table = scored.scores.rename(columns={name: name.upper() for name in ("ari", "nmi", "ami")})
    say(f"Against {scored.reference or 'the consensus'}:")
    say(table.rename_axis(None).to_string(float_format="{:.3f}".format, na_rep="-"))


def exported(summary: ExportSummary, dest: str) -> None:
    """Print what an export wrote, removed and left alone."""
    written = {"mask": summary.masks, "layer": summary.layers, "soft mask": summary.soft_labels}
    masks = [count(n, noun) for noun, n in written.items() if n]
    if summary.of_objects and masks:
        masks = [f"the objects of {count(summary.masks, 'image')}"]
    tables = ["the labels" if dest.endswith(path) else path for path in summary.tables]
    say(f"Wrote {', '.join(masks + tables) or 'nothing'} to {dest}.")
    if unfused := summary.unfused:
        say(f"No mask for {count(len(unfused), 'image')} on which fuse failed: {listed(unfused, LISTED)}.")
    if removed := sorted(summary.removed):
        say(f"Removed {count(len(removed), 'out-of-date file')} of an earlier export: {listed(removed, LISTED)}.")
    if edited := sorted(summary.edited):
        say(f"Left {count(len(edited), 'file')} alone, edited since the last export: {listed(edited, LISTED)}.")
    failed(summary.failures, "could not be written", noun="file")


def clustering(clustered: Clustered, out: str, seconds: float) -> None:
    """Print a clustering's clusters and its members' scores."""
    consensus = clustered.consensus
    found = count(len(consensus.clusters), "cluster")
    done = f"Already finished, with {found}" if not clustered.is_new else f"Found {found} in {seconds:.1f} s"
    say(f"{done} (method {consensus.method}). The results are in {out}.")
    clusters = consensus.named_clusters().sort_values("size", ascending=False, kind="stable")
    members = consensus.experts.sort_values("reliability", ascending=False, kind="stable")
    for title, table in (("Clusters", clusters), ("Members", members[["reliability", "fineness", "groups"]])):
        if len(table):
            table = table.rename_axis(index=None, columns=title)
            say("\n" + table.to_string(float_format="{:.3f}".format, na_rep="-", max_rows=LISTED_EXPERTS, min_rows=20))
    if (
        consensus.has_structure
        and consensus.evidence is not None
        and len(leading := consensus.by_k["score"].nlargest(3)) > 1
    ):
        say("\nThe best scores for k: " + ", ".join(f"{k} ({score:.3f})" for k, score in leading.items()) + ".")
    say("\n".join(["", f"Mean confidence: {consensus.mean_confidence():.3f}.", *consensus.remarks()]))


def predicted(n_rows: int, n_unfamiliar: int, dest: str) -> None:
    """Print how many rows were labelled, and how many of them are unfamiliar."""
    say(f"Labelled {count(n_rows, 'row')}. The results are in {dest}.")
    if n_unfamiliar:
        share = n_unfamiliar / n_rows
        say(f"Unlike any row that was clustered, and flagged `unfamiliar`: {n_unfamiliar:,} ({share:.1%}).")
