"""What is done with a finished store: evaluate it, export it, and report on it."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from consensus_dask.api.failures import warn_of_failures
from consensus_dask.api.opening import estimator_for, open_results
from consensus_dask.errors import InputError
from consensus_dask.execution.images import Progress
from consensus_dask.io.exports.destination import ExportSummary
from consensus_dask.io.urls import Pathlike, absolute
from consensus_dask.options import DRAWN_IMAGES, MAX_DRAWN_IMAGES, WorkerOptions, Workers
from consensus_dask.options.checks import check_choice, checked_count, checked_progress
from consensus_dask.options.formats import EXPORTED_FORMATS, EXPORTED_TABLES
from consensus_dask.segmentation.scores.evaluation import Evaluation
from consensus_dask.store.layout import Store
from consensus_dask.store.results import Results
from consensus_dask.store.schema import ClusteringHeader
from consensus_dask.workflows.evaluate import evaluate_store
from consensus_dask.workflows.export import export_store
from consensus_dask.workflows.exporting.plan import ExportFormats

if TYPE_CHECKING:
    from consensus_dask.workflows.clusterings.stored import ClusteringEvaluation


def evaluate(
    store: Pathlike | Results[Any],
    reference: Pathlike | None = None,
    *,
    workers: Workers = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
) -> "Evaluation | ClusteringEvaluation":
    """Score a store's consensus and its experts, against each other or against a reference.

    Parameters
    ----------
    store : str, path or Results
        What `fuse`, `combine` or `cluster` wrote. Its inputs are read again, and must be as they were.
    reference : str or path, optional
        A folder or pattern of masks or shapes named after the images, or one file of shapes: the truth to score
        against, or a model's, which are scored beside the experts. For a clustering, it is a column of its input, or a
        table with one column of labels.
    workers, scheduler, cluster, progress
        As for `fuse_corpus`.

    Returns
    -------
    Evaluation or ClusteringEvaluation
        For a corpus, the tables `.means`, `.experts` and `.classes`, among others. An image that can't be scored is in
        `.failures`, with a warning. For a clustering, `.scores` has ARI, NMI and AMI.

    Raises
    ------
    InputError
        If the store has no finished image, or no reference is named after one.

    References
    ----------
    The scores' papers are listed under `metrics`.

    Examples
    --------
    >>> import consensus_dask as cd, numpy as np
    >>> for name, mask in {"ann": [[1, 1, 0]], "bob": [[1, 1, 0]], "cem": [[1, 0, 0]]}.items():
    ...     np.save(f"scan_{name}.npy", mask)
    >>> results = cd.fuse_corpus("{image}_{expert}.npy", "fused.zarr", method="vote")
    >>> cd.evaluate("fused.zarr").means["dice"].round(2).to_dict()
    {'pairs': 0.78, 'consensus': 0.89}
    """
    worker_options = WorkerOptions.of(workers, scheduler, cluster)
    progress = checked_progress(progress)
    if isinstance(_store_of(store).header(), ClusteringHeader):
        from consensus_dask.workflows.clusterings.stored import evaluate_clustering

        return evaluate_clustering(_store_of(store), None if reference is None else str(reference), worker_options)
    evaluation = evaluate_store(_store_of(store), _absolute_if_given(reference), worker_options, progress)
    warn_of_failures(evaluation.failures, "image", "could not be scored")
    return evaluation


def export(
    store: Pathlike | Results[Any],
    dest: Pathlike,
    *,
    format: str | None = None,
    tables: str = "csv",
    soft: bool = False,
    k: int | None = None,
    overwrite: bool = False,
    workers: Workers = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
) -> ExportSummary:
    """Write the masks and tables of a store into a folder.

    Parameters
    ----------
    store : str, path or Results
        What `fuse`, `combine` or `cluster` wrote.
    dest : str or path
        The folder. For a clustering it may also be one `.csv` or `.parquet` file, which gets the labels; or an
        `.h5ad` file that exists, to whose `obs` they are added.
    format : str, optional
        The format of the masks or objects, as `export --format` names it. By default it is the input's.
    tables : str
        The tables' format, as `export --tables` names it.
    soft : bool
        Write the soft labels too: for each class, the share of the experts who gave it to each pixel.
    k : int, optional
        For a clustering: export it with this number of clusters, for which its input is read again.
    overwrite : bool
        Bring an earlier export up to date. Edited files and others' files stay.
    workers, scheduler, cluster, progress
        As for `fuse_corpus`.

    Returns
    -------
    ExportSummary
        What was written, removed and left alone. What could not be written is in `.failures`, with a warning.

    Raises
    ------
    InputError
        If the store's run has not finished, or a path exists or belongs to an input. Nothing is written then.
    Stopped
        If the storage or the workers fail.

    Examples
    --------
    >>> import consensus_dask as cd, numpy as np
    >>> for name, mask in {"ann": [[1, 1, 0]], "bob": [[1, 1, 0]], "cem": [[1, 0, 0]]}.items():
    ...     np.save(f"scan_{name}.npy", mask)
    >>> results = cd.fuse_corpus("{image}_{expert}.npy", "fused.zarr", method="vote")
    >>> cd.export("fused.zarr", "consensus").masks
    1
    >>> np.load("consensus/masks/scan.npy").tolist()
    [[1, 1, 0]]
    """
    if format is not None:
        check_choice("format", format, EXPORTED_FORMATS)
    check_choice("tables", tables, EXPORTED_TABLES)
    formats = ExportFormats(format, EXPORTED_TABLES[tables], soft)
    worker_options = WorkerOptions.of(workers, scheduler, cluster)
    progress = checked_progress(progress)
    source = _store_of(store)
    results = open_results(source.url)
    dest = absolute(dest)
    with ExitStack() as stack:
        if k is not None:
            from consensus_dask.workflows.clusterings.stored import cut_for_export

            if isinstance(results, Results):
                raise InputError("k is the number of clusters of a clustering, and this store holds a corpus")
            results = stack.enter_context(cut_for_export(source, results, estimator_for, k, dest, worker_options))
        summary = export_store(source, results, dest, formats, overwrite, worker_options, progress)
    warn_of_failures(summary.failures, "file", "could not be written")
    return summary


def report(
    store: Pathlike | Results[Any],
    page: Pathlike,
    *,
    images: Pathlike | None = None,
    top: int = DRAWN_IMAGES,
    overwrite: bool = False,
    workers: Workers = None,
    scheduler: str | None = None,
    cluster: str | None = None,
) -> dict[str, str]:
    """Write one HTML page on a store, which opens offline in any browser.

    Parameters
    ----------
    store : str, path or Results
        What `fuse`, `combine` or `cluster` wrote.
    page : str or path
        The file, which ends in `.html`.
    images : str or path, optional
        A folder or pattern of the photographs. By default they are those given to `fuse_corpus`.
    top : int
        How many images are drawn, those with the likeliest mistakes first.
    overwrite : bool
        Replace the file even if it is not an earlier report.
    workers, scheduler, cluster
        As for `fuse_corpus`.

    Returns
    -------
    dict
        The cause for each image that turned out to be damaged in the store. If there is any, a warning says so too.

    Raises
    ------
    InputError
        If the page would replace another file, or an input.

    Examples
    --------
    >>> import consensus_dask as cd, numpy as np
    >>> for name, mask in {"ann": [[1, 1, 0]], "bob": [[1, 1, 0]], "cem": [[1, 0, 0]]}.items():
    ...     np.save(f"scan_{name}.npy", mask)
    >>> results = cd.fuse_corpus("{image}_{expert}.npy", "fused.zarr", method="vote")
    >>> cd.report("fused.zarr", "report.html")
    {}
    """
    from consensus_dask.workflows.report import report_on_store  # only a report needs Jinja and matplotlib

    top = checked_count("top", top, 0, MAX_DRAWN_IMAGES)
    worker_options = WorkerOptions.of(workers, scheduler, cluster)
    damaged = report_on_store(
        _store_of(store), absolute(page), _absolute_if_given(images), top, overwrite, worker_options
    )
    warn_of_failures(damaged, "image", "could not be drawn")
    return damaged


def _store_of(given: Pathlike | Results[Any]) -> Store:
    """Return the store at a path, or the one that results were opened from."""
    if hasattr(given, "labels"):
        raise InputError("a result in memory is in no store: give the path of the store that it was opened from")
    return given.store if isinstance(given, Results) else Store.at(given)


def _absolute_if_given(path: Pathlike | None) -> str | None:
    return None if path is None else absolute(path)
