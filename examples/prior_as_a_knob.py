"""FBES's prior turns the consensus of generated masks from fine to coarse."""

import consensus_dask as cd
from consensus_dask.demo import generate

_, masks = generate(seed=0)
for prior in (0.000001, 0.01, 0.5, 0.99, 0.999999):
    print(f"prior {prior:<9} {cd.fuse(masks, prior=prior).labels.max():3} objects")
