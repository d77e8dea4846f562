"""Fuse a generated corpus on two workers, then list the experts and the images to review."""

import tempfile

from distributed import Client

import consensus_dask as cd
from consensus_dask.demo import write_corpus

if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as folder, Client(n_workers=2, threads_per_worker=1, **loopback):
        write_corpus(folder, images=12)
        results = cd.fuse_corpus(folder + "/masks/{expert}/{image}.png", folder + "/fused.zarr")
        print(results.experts.round(2), results.images.head(3), sep="\n\n")
