"""What each part of the default methods for clusterings adds: the score when that part alone is taken out."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from common import row
from scipy.io import loadmat
from sklearn.metrics import adjusted_rand_score

import consensus_dask as cd
from consensus_dask.ensemble.methods import cuts, profile, weights
from consensus_dask.features import consensus, recurring, resampling
from consensus_dask.features.families import graph, valleys

LABEL_PARTS = {
    "nothing": nullcontext(),
    "weights of members": patch.object(
        weights, "_compare_members", lambda _, groups: (np.ones(groups.n_members), np.inf)
    ),
    "weights of groups": patch.object(weights, "BASE_SHARE", 1e6),
    "weights for tiles": patch.object(weights, "MIN_SPLIT_SHARE", np.inf),
    "equal weights for noise": patch.object(weights, "MIN_SPLIT_SHARE", -np.inf),
    "separation in the score": patch.object(cuts, "SEPARATION_POWER", 0),
    "the gap in the score": patch.multiple(cuts, GAP_POWER=0, TILE_GAP_POWER=0),
    "merging by information": patch.object(cuts, "MAX_MERGED_CLUSTERS", 0),
    "refitting the profiles": patch.object(profile, "N_REFITS", 0),
}
FEATURE_PARTS = {
    "nothing": nullcontext(),
    "resampling": patch.object(resampling.Resampler, "row_fraction", 1.0),
    "mixtures": patch.object(resampling, "mixture_labels", lambda _, start: start),
    "density": patch.object(valleys, "CHANCE_ALLOWANCE", 99),
    "choosing by the normalised cut": patch.object(graph.Graph, "normalised_cut", lambda *_: 0.0),
    "weights for tiles": patch.object(consensus, "MORE_GROUPS_THAN_K", np.inf),
    "valleys between the first groups": patch.object(valleys, "LOCAL_DISCOUNT", np.inf),
    "communities that recur": patch.object(recurring, "NEIGHBOURS_IN_A_PLANE", np.inf),
}


def labelled_sets(folder, key):
    """Return the array `key` and the reference labels of each set in a folder."""
    return [(table[key], table["y"]) for table in map(np.load, sorted(folder.glob("*.npz")))]


def pool_draws(folder):
    """Return three draws of ten k-means runs from each published pool, on up to 3,000 items, with the classes."""
    random, draws = np.random.default_rng(0), []
    for pool in map(loadmat, sorted(folder.glob("*.mat"))):
        items = random.permutation(len(pool["gt"]))[:3_000]
        members, truth = pool["members"][items], pool["gt"].ravel()[items].astype(int)
        draws += [(members[:, random.choice(100, 10, replace=False)], truth) for _ in range(3)]
    return draws


def awkward_ensembles():
    """Return generated ensembles with what the public ones lack: careless members, rare clusters, and many rows."""
    random = np.random.default_rng(0)

    def noisy(truth, n_members, noise):
        is_wrong = random.random((len(truth), n_members)) < noise
        return np.where(is_wrong, random.integers(truth.max() + 1, size=is_wrong.shape), truth[:, None])

    even, many = np.arange(2_000) % 5, np.arange(100_000) % 200
    careless = np.c_[noisy(even, 4, 0.2), noisy(even, 12, 1.0)]
    rare = np.repeat(range(6), [3_000] * 3 + [30] * 3)
    only_rare = np.where(rare < 3, -1, rare)  # Scored on all items, the rare clusters would hardly count.
    return {
        "careless": [(careless, even)],
        "rare": [(noisy(rare, 15, 0.15), rare, only_rare)],
        "large": [(noisy(many, 12, 0.6), many)],
        "noisy": [(noisy(many % 40, 10, 0.6), many % 40)],
    }


def with_and_without_k(cluster, sets):
    """Return the mean ARI of `cluster(input, k)` over some sets, with k given and without, as one cell."""
    scores = []
    for given, truth, *scored in sets:
        found = [cluster(given, k) for k in (len(np.unique(truth[truth >= 0])), None)]
        is_known = (scored[0] if scored else truth) >= 0
        noise_apart = [np.where(labels < 0, -1 - np.arange(len(labels)), labels) for labels in found]
        scores.append([adjusted_rand_score(truth[is_known], labels[is_known]) for labels in noise_apart])
    return "{:.3f}, {:.3f}".format(*np.mean(scores, axis=0))


def ablation(data):
    def from_labels(members, k):
        return cd.combine(members, k).labels

    def from_features(points, k):
        return cd.ConsensusClustering(k, random_state=0).fit_predict(points)

    labels = {name: labelled_sets(data / name, "members") for name in ("suite", "cells")}
    labels |= {"pools": pool_draws(data / "pools"), **awkward_ensembles()}
    features = {name: labelled_sets(data / name, "X") for name in ("suite", "cells")}
    tables = map(loadmat, sorted((data / "features").glob("*.mat")))
    features["features"] = [(table["fea"], table["gt"].ravel().astype(int)) for table in tables]
    for title, cluster, parts, inputs in (
        ("From labels, without", from_labels, LABEL_PARTS, labels),
        ("From features, without", from_features, FEATURE_PARTS, features),
    ):
        row(title, *inputs)
        for part, taken_out in parts.items():
            with taken_out:
                row(part, *(with_and_without_k(cluster, sets) for sets in inputs.values()))
