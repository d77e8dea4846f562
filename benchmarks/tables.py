"""Ensemble clustering: the pivot paper's Table 1, the published pools, features, and large tables."""

import tempfile
from functools import partial

import baseline
import numpy as np
import zarr
from common import command, over, row
from scipy.io import loadmat
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import consensus_dask as cd

nmi = partial(normalized_mutual_info_score, average_method="max")
PAPER = {"mus": 0.857, "maxsumint": 0.865, "minsumnoint": 0.883, "maxsumdiff": 0.779}
PAPER |= {"average": 0.512, "single": 0.535, "complete": 0.514, "pam": 0.506, "plain k-means": 0.659}


def simulation(seed):
    truth = np.repeat([0, 1, 2], [20, 100, 500])
    return np.random.default_rng(seed).normal(np.array([[1, 5], [4, 0], [6, 6]])[truth]), truth


def generated(items, members=20, seed=0):
    """Ten clusters. Each member renames them, and puts a fifth of the items in any: nearly all rows are distinct."""
    random = np.random.default_rng(seed)
    truth, shape = random.integers(10, size=items, dtype=np.uint8), (items, members)
    said = np.where(
        random.integers(5, size=shape, dtype=np.uint8), truth[:, None], random.integers(10, size=shape, dtype=np.uint8)
    )
    return (said + np.arange(members, dtype=np.uint8)) % 10, truth


def table1(_data):
    scores = {}
    for seed in range(200):
        points, truth = simulation(seed)
        pivoted = partial(cd.PivotKMeans, 3, n_members=1000, reference="average", random_state=seed)
        members = pivoted().fit(points).members_
        found = {name: pivoted(criterion=name).fit_predict(points) for name in list(PAPER)[:4]}
        found |= {name: cd.combine(members, 3, method=name).labels for name in list(PAPER)[4:8]}
        found["plain k-means"] = KMeans(3, init="random", n_init=1, random_state=seed).fit_predict(points)
        found["maxsumdiff, then a mixture"] = pivoted(last_step="mixture").fit_predict(points)
        found["ConsensusClustering"] = cd.ConsensusClustering(3, random_state=seed).fit_predict(points)
        for name, labels in found.items():
            scores.setdefault(name, []).append(adjusted_rand_score(truth, labels))
    row("", "ARI", "published")
    for name, values in scores.items():
        row(name, round(np.mean(values), 3), PAPER.get(name, ""))


def pools(data):
    methods = {
        "LWEA (baseline)": baseline.lwea,
        "profile": lambda members, k: cd.combine(members, k).labels,
        "pivot": lambda members, k: cd.combine(members, k, method="pivot").labels,
        "average": lambda members, k: cd.combine(members, k, method="average").labels,
        "profile, k not given": lambda members, _: cd.combine(members).labels,
    }
    draws, random = [], np.random.default_rng(1)
    for path in sorted((data / "pools").glob("*.mat")):
        pool = loadmat(path)
        items = random.permutation(len(pool["gt"]))[:6000]
        draws += [(pool["members"][items][:, random.permutation(100)[:10]], pool["gt"][items, 0]) for _ in range(10)]
    row("", "NMI", "ARI", "ms a draw")
    for name, method in methods.items():
        method(draws[0][0], 2)
        found, seconds = over(lambda draw: method(draw[0], len(set(draw[1]))), draws)  # noqa: B023
        scores = [
            [score(draw[1], labels) for score in (nmi, adjusted_rand_score)]
            for draw, labels in zip(draws, found, strict=True)
        ]
        row(name, *np.mean(scores, axis=0).round(3), round(1000 * seconds / len(draws)))


def labelled(data):
    def scores(path):
        points, truth, members = (np.load(path)[key] for key in ("X", "y", "members"))
        k = len(np.unique(truth[is_known := truth >= 0]))
        found = [cd.combine(members, k, method="average").labels]
        found += [cd.combine(members, each).labels for each in (k, None)]
        found += [cd.ConsensusClustering(each, random_state=0).fit_predict(points) for each in (k, None)]
        noise_apart = [np.where(labels < 0, -1 - np.arange(len(labels)), labels) for labels in found]
        return [adjusted_rand_score(truth[is_known], labels[is_known]) for labels in noise_apart]

    row("", "average linkage", "profile", "k not given", "from features", "k not given")
    for name in ("suite", "cells"):
        found = list(map(scores, sorted((data / name).glob("*.npz"))))
        row(f"{name}, tuning half", *np.mean(found[::2], axis=0).round(3))
        row(f"{name}, other half", *np.mean(found[1::2], axis=0).round(3))


def features(data):
    row("", "NMI", "seconds", "k not given, NMI", "k-means, NMI")
    cd.ConsensusClustering().fit(simulation(0)[0])
    for path in sorted((data / "features").glob("*.mat")):
        points, truth = (loadmat(path)[key].astype(float) for key in ("fea", "gt"))
        k, cells = len(np.unique(truth)), []
        for kind in (partial(cd.ConsensusClustering, k), cd.ConsensusClustering, partial(KMeans, k)):
            found, seconds = over(lambda seed: kind(random_state=seed).fit_predict(points), range(5))  # noqa: B023
            cells.append((round(np.mean([nmi(truth[:, 0], labels) for labels in found]), 3), round(seconds / 5, 1)))
        row(path.stem, *cells[0], cells[1][0], cells[2][0])


def speed(_data):
    from ccHBGF import find_consensus

    def compare(task, ours, peer, theirs):
        ours()
        row(task, over(lambda _: ours(), [0])[1], peer, over(lambda _: theirs(), [0])[1])

    row("", "seconds", "beside it", "seconds")
    find_consensus(generated(1000)[0], n_clusters=10)
    for items in (100_000, 1_000_000):
        members = generated(items)[0]
        theirs = partial(find_consensus, members, n_clusters=10, random_state=0)
        compare(f"combine, {items:,} × 20", partial(cd.combine, members, 10), "ccHBGF", theirs)
    table, points = generated(15_000, 100), simulation(0)[0]
    compare(
        "pivots, 15,000 × 100", partial(cd.pivots, *table), "the full matrix", partial(baseline.pivot_scores, *table)
    )
    ours, member = partial(cd.PivotKMeans(3, n_members=1000).fit, points), KMeans(3, init="random", n_init=1)
    compare(
        "PivotKMeans, 1,000 members", ours, "its members in scikit-learn", partial(over, member.fit, [points] * 1000)
    )


def large(_data):
    row("rows", "ARI", "seconds", "peak GB, all processes")
    cd.combine(generated(10_000)[0])  # compiles, if need be
    for items in (1_000_000, 10_000_000):
        members, truth = generated(items)
        with tempfile.TemporaryDirectory() as folder:
            zarr.create_array(f"{folder}/members.zarr", data=members.astype(np.int32))
            cost = command("combine", f"{folder}/members.zarr", f"{folder}/out.zarr", "--workers", 2)
            row(items, adjusted_rand_score(truth, zarr.open_array(f"{folder}/out.zarr/labels")[:]), *cost[:2])
