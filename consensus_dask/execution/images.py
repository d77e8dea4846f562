"""Work on each image of a corpus: on a worker where the image fits, and in tiles over all where it does not."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import NamedTuple, Protocol

from consensus_dask.core.dask_client import acting_as_caller, in_task, workers_are_elsewhere
from consensus_dask.errors import DamagedStore, InputError, MissingInput
from consensus_dask.execution.batches import WorkerDied, in_batches
from consensus_dask.execution.checkpoints import Checkpoints
from consensus_dask.execution.maps import tiled
from consensus_dask.io import files
from consensus_dask.io.urls import is_remote, is_storage_trouble
from consensus_dask.segmentation.image import Masks

# Up to so many images or bytes of masks are about three seconds of work, which is what local workers take to start.
FEW_IMAGES = 250
FEW_BYTES = 2**22
FEW_REMOTE_FILES = 20  # each of which costs several requests
WORKER_DIED = "its worker died each time, perhaps for lack of memory"
Progress = Callable[[int, int], None]
"""Called with the number of images done so far, and the number of all."""


class HasInputs(Protocol):
    """Anything that lists its input files as `urls`: an image of a corpus, or a task on one."""

    @property
    def urls(self) -> list[str]:
        """The paths or URLs of the input files."""


class Failure(NamedTuple):
    """Why the work on one image failed.

    `cause` is the message for the user. `missing` names the input file that was not found, if that was the cause, and
    `damaged` is true if the cause was damage to the store of results.
    """

    cause: str
    missing: str | None = None
    damaged: bool = False


class NeedsTiles(Exception):
    """Raised in a Dask task for a chunked image, so that it is run again, in tiles over all workers."""


def in_tiles_if_chunked(masks: Masks, checkpoints: Checkpoints | None = None) -> Masks:
    """Return chunked masks wrapped so that Dask processes them tile by tile, and other masks as they are.

    Inside a Dask task, chunked masks raise `NeedsTiles`, since an ordinary task must not wait for other tasks.
    """
    if masks.is_chunked and in_task():
        raise NeedsTiles
    return tiled(masks, checkpoints)


def worth_workers(images: Sequence[HasInputs]) -> bool:
    """Tell whether these images are enough work to repay the seconds that local Dask workers take to start.

    They are if they are many or their files are large. A folder counts as large, since a Zarr array may be of any size.
    """
    urls = list({url for image in images[:FEW_IMAGES] for url in image.urls})
    remote = any(map(is_remote, urls))
    if len(images) > FEW_IMAGES or (remote and len(urls) > FEW_REMOTE_FILES):
        return True
    kinds = files.map_requests(files.kind_of, urls, remote)
    if "directory" in kinds:
        return True
    found = [url for url, kind in zip(urls, kinds, strict=True) if kind]
    return len(images) > 1 and sum(files.map_requests(files.size_of, found, remote)) > FEW_BYTES


def sample_of_files(images: Sequence[HasInputs]) -> list[str]:
    """Return a few input URLs of the first and the last image, to check that the workers can see the files."""
    return list({url: None for image in (*images[:1], *images[-1:]) for url in (*image.urls[:8], *image.urls[-1:])})


def for_each_image[Item: HasInputs, Outcome](
    work: Callable[[Item], Outcome], images: Sequence[Item], progress: Progress | None = None, n_threads: int = 1
) -> Iterator[tuple[Item, Outcome | Failure]]:
    """Run `work` on each image, on the Dask workers if there are any, and yield `(image, result)` as they finish.

    If one image fails, its result is a `Failure` and the others go on. An error of the storage is raised. `progress` is
    called after each image with the number done and the total. Without workers, this process uses `n_threads`.
    """
    for done, (image, outcome) in enumerate(in_batches(partial(_attempt, work), images, n_threads), 1):
        if isinstance(outcome, NeedsTiles):
            outcome = _in_tiles(work, image)
        if isinstance(outcome, WorkerDied | NeedsTiles):
            outcome = Failure(f"{WORKER_DIED} ({', '.join(image.urls)})")
        yield image, outcome
        if progress:
            progress(done, len(images))


def _in_tiles[Item: HasInputs, Outcome](work: Callable[[Item], Outcome], image: Item) -> Outcome | Failure | NeedsTiles:
    """Run `work` on a huge image, whose tiles it spreads over the workers and whose table of regions it holds.

    On other machines a worker does that, so that nothing large reaches a login node or crosses a slow link. If the
    table is too much for a worker's memory, this process takes over, and goes on from the finished tiles.
    """
    if workers_are_elsewhere():
        [(_, outcome)] = in_batches(partial(_attempt_as_caller, work), [image])
        if not isinstance(outcome, WorkerDied):
            return outcome
    return _attempt(work, image)


def _attempt_as_caller[Item: HasInputs, Outcome](
    work: Callable[[Item], Outcome], image: Item
) -> Outcome | Failure | NeedsTiles:
    with acting_as_caller():
        return _attempt(work, image)


def _attempt[Item: HasInputs, Outcome](work: Callable[[Item], Outcome], image: Item) -> Outcome | Failure | NeedsTiles:
    """Return `work(image)`, or, if it raises, a `Failure` that describes the error and names the image's files.

    `NeedsTiles` is returned and not raised, so that the image can be redone in tiles. Errors of the storage are
    raised, since they would hit every image.
    """
    try:
        return work(image)
    except NeedsTiles:
        return NeedsTiles()
    except MissingInput as error:
        return Failure(str(error), missing=error.args[0])
    except DamagedStore as error:
        return Failure(str(error), damaged=True)
    except InputError as error:
        cause = str(error)
    except Exception as error:  # such as a damaged chunk of an input, which shows only when a tile is read
        if isinstance(error, OSError | CancelledError) or is_storage_trouble(error):
            raise
        cause = WORKER_DIED if type(error).__name__ == "KilledWorker" else f"{type(error).__name__}: {error}"
    names_a_file = not image.urls or any(url in cause for url in image.urls)
    return Failure(cause if names_a_file else f"{cause} ({', '.join(image.urls)})")
