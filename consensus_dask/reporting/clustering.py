"""The report on a consensus clustering."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.plotting import charts
from consensus_dask.reporting import page

N_LEADING = 3  # the best choices of k, whose matrices are drawn
MAX_LEVELS = 12  # of k, in the chart of how clusters split


class EvidenceSection(NamedTuple):
    """What the page shows of the evidence for k. The charts are data URLs, and `matrices` has one for each k."""

    choice_chart: str
    valley_chart: str | None
    consensus_chart: str
    splits_chart: str
    matrices: dict[int, str]
    table: page.Table


def clustering_page(consensus: Consensus, title: str) -> bytes:
    """Return the HTML report on a consensus clustering: its co-association, its clusters and the members' scores."""
    clusters = consensus.named_clusters().sort_values("size", ascending=False, kind="stable")
    members = consensus.experts.sort_values("reliability", ascending=False, kind="stable").rename_axis("member")
    mean_confidence = consensus.mean_confidence()
    heat_map = None
    if consensus.sample:
        heat_map = page.chart_url(charts.plot_coassociation, *consensus.heat_map(), height=4.8)
    return page.render(
        "clustering.html",
        title=title,
        consensus=consensus,
        agreement=mean_confidence,
        remarks=consensus.remarks(),
        heat_map=heat_map,
        evidence=_evidence_section(consensus),
        confusions=page.format_table(_confusions(consensus)),
        clusters_chart=page.chart_url(charts.plot_clusters, clusters, height=4.8),
        members_chart=page.chart_url(charts.plot_experts, members),
        clusters=page.format_table(clusters.assign(pivot=list(map(str, clusters["pivot"])))),
        members=page.format_table(members[["reliability", "fineness", "groups"]]),
    )


def _evidence_section(consensus: Consensus) -> EvidenceSection | None:
    """Draw the evidence for k, if the method has any."""
    if consensus.evidence is None or len(by_k := consensus.by_k) < 2:
        return None
    k, leading = len(consensus.clusters), by_k["score"].nlargest(N_LEADING).index.tolist()
    levels = sorted(list(dict.fromkeys([*by_k.index.intersection([k]), *leading, *by_k.index]))[:MAX_LEVELS])
    return EvidenceSection(
        choice_chart=page.chart_url(charts.plot_by_k, by_k[["score", "agreement", "separation"]], k),
        valley_chart=page.chart_url(charts.plot_by_k, by_k[["valley", "null_valley"]], k) if "valley" in by_k else None,
        consensus_chart=page.chart_url(charts.plot_by_k, by_k[["pac", "cdf_area", "stability"]], k),
        splits_chart=page.chart_url(
            charts.plot_splits, pd.DataFrame(consensus.evidence.sample_labels, columns=by_k.index)[levels]
        ),
        matrices={
            other: page.chart_url(charts.plot_coassociation, *consensus.heat_map(other), height=4.8)
            for other in leading
            if other != k
        },
        table=page.format_table(by_k.rename(index=str)),
    )


def _confusions(consensus: Consensus) -> pd.DataFrame:
    """Return, for labels that are names, each other name that a member gives to a class, the commonest first."""
    if consensus.confusion is None:
        return pd.DataFrame()
    names = np.array(consensus.classes, object)
    member, true, given = cells = np.nonzero(consensus.confusion * (names[:, None] != names))
    index = pd.MultiIndex.from_arrays([consensus.experts.index[member], names[true]], names=["member", "class"])
    table = pd.DataFrame({"confused_with": names[given], "confused_share": consensus.confusion[cells]}, index)
    return table.sort_values("confused_share", ascending=False, kind="stable")
