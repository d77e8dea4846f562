"""Twenty generated clusterings of a million items, one cluster of which has only fifty."""

import numpy as np

import consensus_dask as cd

random = np.random.default_rng(0)
truth = random.integers(8, size=1_000_000, dtype=np.uint8)
truth[:50] = 8
mistakes = random.random((len(truth), 20), np.float32) < np.linspace(0.05, 0.4, 20)
members = np.where(mistakes, random.integers(9, size=mistakes.shape, dtype=np.uint8), truth[:, None])
print(cd.combine(members))
