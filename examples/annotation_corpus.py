"""Fuse a generated corpus on two workers, list the experts and the images to review, and draw the most disputed."""

import tempfile

from distributed import Client
from skimage.io import imread

import consensus_dask as cd
from consensus_dask.demo import write_corpus

if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as folder, Client(n_workers=2, threads_per_worker=1, **loopback):
        write_corpus(folder, images=12)
        results = cd.fuse_corpus(folder + "/masks/{expert}/{image}.png", folder + "/fused.zarr")
        print(results)
        worst = results.images.index[0]
        masks = [imread(mask.url) for mask in results.inputs[worst].masks]
        results[worst].plot(masks).savefig("consensus.png")
