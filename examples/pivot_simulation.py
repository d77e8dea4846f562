"""The pivot paper's simulation: three Gaussians of 20, 100 and 500 points, where k-means splits the largest."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import consensus_dask as cd

truth = np.repeat([0, 1, 2], [20, 100, 500])
samples = np.random.default_rng(0).normal(np.array([[1, 5], [4, 0], [6, 6]])[truth], size=(10, 620, 2))
for name, model in {
    "k-means": KMeans(3, init="random", n_init=1, random_state=0),
    "pivots, then k-means": cd.PivotKMeans(3, random_state=0),
    "pivots, then a mixture": cd.PivotKMeans(3, last_step="mixture", random_state=0),
    "consensus": cd.ConsensusClustering(3, random_state=0),
}.items():
    print(f"{name:24} ARI {np.mean([adjusted_rand_score(truth, model.fit_predict(x)) for x in samples]):.2f}")
