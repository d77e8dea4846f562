"""Generated single cells in an AnnData file, with twelve clusterings of them that disagree."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

from consensus_dask.core.types import Floats
from consensus_dask.demo.saving import save_new
from consensus_dask.errors import from_extra

# Each type's number of cells. Types with the same letter are of one lineage, and lie close together.
TYPES = {"A1": 420, "A2": 300, "B1": 260, "B2": 180, "C1": 220, "C2": 90}
N_DOUBLETS = 30  # Each lies midway between two cells of different lineages.
N_COMPONENTS = 10
CLUSTERS_OF_RUNS = (3, 4, 5, 5, 6, 6, 6, 7, 7, 8, 9, 10)


def write_tutorial(folder: str) -> None:
    """Write cells.h5ad, with the embedding X_pca, and in obs the clusterings run00 to run11 and the `true_type`."""
    anndata = from_extra("anndata", "anndata", "AnnData files")
    random = np.random.default_rng(0)
    embedding, true_types = _cells(random)
    obs = pd.DataFrame({"true_type": true_types}, [f"cell{at:04}" for at in range(len(embedding))])
    for run, k in enumerate(CLUSTERS_OF_RUNS):
        # Fresh noise stands for another choice of genes or of preprocessing.
        tree = linkage(random.normal(embedding, 0.7), "ward")
        obs[f"run{run:02}"] = fcluster(tree, k, "maxclust").astype(str)
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, "cells.h5ad")
        anndata.AnnData(obs=obs.astype("category"), obsm={"X_pca": embedding}).write_h5ad(path)
        save_new(f"{folder}/cells.h5ad", path.read_bytes())


def _cells(random: np.random.Generator) -> tuple[Floats, list[str]]:
    """Return each cell's place in the embedding, and its true type."""
    lineage, subtype = np.divmod(np.arange(len(TYPES)), 2)
    direction = np.exp(2j * np.pi * lineage / 3)
    in_plane = direction * (7 + 5.5j * (subtype - 0.5))
    centres = np.zeros((len(TYPES), N_COMPONENTS))
    centres[:, 0], centres[:, 1] = in_plane.real, in_plane.imag
    of_cell = np.repeat(np.arange(len(TYPES)), list(TYPES.values()))
    first = random.integers(len(TYPES), size=N_DOUBLETS)
    second = (first + 2) % len(TYPES)
    means = np.concatenate([centres[of_cell], (centres[first] + centres[second]) / 2])
    embedding = means + random.normal(size=means.shape)
    true_types = np.r_[np.array(list(TYPES))[of_cell], ["doublet"] * N_DOUBLETS]
    order = random.permutation(len(embedding))
    return embedding[order], true_types[order].tolist()
