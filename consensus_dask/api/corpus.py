"""Fusing a corpus of files into a store."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from consensus_dask.api.failures import warn_of_failures
from consensus_dask.core.words import counted
from consensus_dask.execution.images import Progress
from consensus_dask.io.corpus.images import Inputs
from consensus_dask.io.urls import Pathlike
from consensus_dask.options import Options, WorkerOptions, Workers
from consensus_dask.options.checks import checked_progress
from consensus_dask.options.quorum import Quorum
from consensus_dask.store.layout import Store
from consensus_dask.store.opening import open_corpus
from consensus_dask.store.results import Results
from consensus_dask.workflows.fuse import fuse
from consensus_dask.workflows.fusing.request import FuseRequest

log = logging.getLogger(__name__)


def fuse_corpus(
    source: Pathlike,
    out: Pathlike,
    *,
    kind: str | None = None,
    method: str | None = None,
    superpixels: Pathlike | None = None,
    images: Pathlike | None = None,
    prior: float | None = None,
    background: int | None = 0,
    ignore: int | None = None,
    quorum: Quorum | None = None,
    radius: float | None = None,
    blank: str | None = None,
    rename: Mapping[str, str] | Iterable[str] = (),
    palette: str | None = None,
    time_limit: float | None = None,
    exclude: str | Iterable[str] = (),
    corrections: Pathlike | None = None,
    slots: bool = False,
    overwrite: bool = False,
    verify: bool = False,
    workers: Workers = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
) -> Results[Any]:
    """Fuse every image of a corpus into a Zarr store. The same call again resumes.

    A bad image fails alone: it is listed in `.failures`, with a warning.

    Parameters
    ----------
    source : str or path
        A pattern such as "masks/{expert}/{image}.png", for masks or an annotation tool's files; a CSV manifest; a
        Label Studio export, or a COCO file with a rater field; or a folder of BSDS `.mat` files. With "{class}" in a
        pattern, each file is the binary mask of one class.
    out : str or path
        The store.
    kind, method, prior, background, ignore, quorum
        As for `fuse`. The kind is decided once, from a sample of the images. For files of shapes it is "objects",
        as in `fuse_objects`; "segments" and "classes" paint them.
    radius : float, optional
        For objects: the distance in pixels within which points are of one object.
    blank : {"empty", "unseen"}, optional
        For objects: whether an expert who has no shapes or no file for an image saw nothing there, or has not looked.
        By default no shapes mean the first, and no file the second.
    rename : mapping or list of str
        New names for classes, as {old: new} or "OLD=NEW"; `*` in an old name stands for any text.
    palette : {"indices", "colours"}, optional
        What the labels are in masks with a palette. By default they are the indices, unless the experts agree better
        by colour.
    superpixels : str or path, optional
        A folder or pattern of files named after the images, or "slic" to make them from `images`.
    images : str or path, optional
        A folder or pattern of the photographs, which the report shows.
    time_limit : float, optional
        As for `fuse`, for each image.
    exclude : str or list of str
        Experts, images or single masks, as "EXPERT/IMAGE", to leave out; `*` stands for any text.
    corrections : str or path, optional
        A folder or pattern of a curator's own masks or shapes, named after the images; one file of shapes; or an
        export's folder, of which what was edited counts. They are final, and later runs keep them until their files
        are taken away.
    slots : bool
        Whether the experts' names are only slots, such as "reading1", so that scores are not pooled by name.
    overwrite : bool
        Start afresh, replacing the results in the store.
    verify : bool
        Read every input and every stored file again, and redo the images that differ or are damaged.
    workers, scheduler, cluster
        Where the work runs, as for the commands; `workers="auto"` is their default. Without any of them, it runs on the
        caller's Dask client, or else in this process.
    progress : callable, optional
        Called with the number of images done and the number of all.

    Returns
    -------
    Results
        The store, opened.

    Raises
    ------
    InputError
        If no mask is found, the options contradict each other, or the store was made with others.
    Stopped
        If the storage or the workers fail. What is finished is kept.

    References
    ----------
    docs/reference/papers.md names the methods' papers.

    Examples
    --------
    >>> import consensus_dask as cd, numpy as np
    >>> for expert, mask in {"ann": [[1, 1, 0]], "bob": [[1, 1, 0]], "cem": [[1, 0, 0]]}.items():
    ...     np.save(f"scan_{expert}.npy", mask)
    >>> results = cd.fuse_corpus("{image}_{expert}.npy", "fused.zarr", method="vote")
    >>> results["scan"].labels.tolist()
    [[1, 1, 0]]
    """
    options = Options(kind, method, prior, background, ignore, time_limit, quorum, radius=radius, palette=palette)
    inputs = Inputs.of(source, superpixels, images, exclude, corrections, blank, rename)
    store = Store.at(out)
    request = FuseRequest(inputs, store, options, slots, overwrite, verify)
    overview = fuse(request, WorkerOptions.of(workers, scheduler, cluster), checked_progress(progress))
    warn_of_failures(dict(sorted(overview.tables.failures.items())), "image", "failed")
    if overview.not_fused:
        log.warning("Not fused: %s.", counted(overview.not_fused))
    return open_corpus(store)
