"""The scores that real corpora get, which docs/explanation/scores.md shows for comparison."""

import tempfile

import numpy as np
from common import row
from sklearn.metrics import adjusted_rand_score

import consensus_dask as cd

CORPORA = {
    "Fibroblasts, by trained annotators": (
        "fibroblasts/ExpertsAnnotations/{expert}/{image}.png",
        {"background": 255},
    ),
    "Lung nodules in CT, by radiologists": ("nodules/nodules/{image}/{expert}.nii.gz", {"slots": True}),
    "Nuclei, by experts": ("nuclei/*/labels/{expert}/{image}.png", {"exclude": ["est_GT"]}),
    "Neurons with unrelated ids": ("neurons/{expert}/{image}.tif", {}),
    "Whole scenes (BSDS500)": ("bsds/tuning", {}),
    "Boxes on pedestrians, by a crowd": ("boxes/pedestrians/annotations.json", {}),
    "Boxes on mitoses, by experts": ("boxes/mitosis/annotations.json", {}),
}


def _spread(values):
    return "{1:.2f} ({0:.2f} to {2:.2f})".format(*np.nanpercentile(values, [10, 50, 90]))


def typical(data):
    row("Corpus", "Dispute of an image", "Reliability of one expert on one image")
    for title, (source, options) in CORPORA.items():
        with tempfile.TemporaryDirectory() as out:
            results = cd.fuse_corpus(data / source, out, **options)
            row(title, _spread(results.images["dispute"]), _spread(results.scores["reliability"]))
    row("Set", "Confidence", "Margin", "Stability", "ARI with the known types", "of the average run", "of the best")
    for path in sorted(data.glob("cells/*.npz")):
        cells = np.load(path)
        result, is_known = cd.combine(cells["members"]), cells["y"] >= 0
        spreads = map(_spread, (result.confidence, result.margin, result.clusters["stability"]))
        own, *runs = (
            adjusted_rand_score(cells["y"][is_known], labels[is_known])
            for labels in (result.labels, *cells["members"].T)
        )
        row(path.stem, *spreads, *(f"{ari:.2f}" for ari in (own, np.mean(runs), max(runs))))
