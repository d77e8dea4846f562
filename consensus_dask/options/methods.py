"""The methods, one row each. The options' checks, the commands' help and the reference all follow from these tables.

A row names the file that holds the method, which is imported only when the method runs.
"""

from typing import Literal, NamedTuple


class FuseMethod(NamedTuple):
    """A method, whose function `fuse` is in `segmentation/methods/<name>.py` if it is for masks.

    Exports cite its `papers`.
    """

    name: str
    kind: str
    summary: str
    papers: tuple[str, ...] = ()
    has_prior: bool = False


class CombineMethod(NamedTuple):
    """A method for tables of labels, whose function `cluster` is in `ensemble/methods/<module>.py`."""

    name: str
    module: str
    summary: str
    k: Literal["optional", "needed", "refused"] = "optional"
    has_prior: bool = False


FBES_PAPER = (
    "The paper that introduces Fineness Based Ensemble Segmentation (FBES). This package does not know its title and "
    "authors, so look them up before you cite it."
)
VOI_PAPER = 'Meilă, "Comparing clusterings: an information based distance", Journal of Multivariate Analysis 98, 2007.'
SHAPE_AVERAGING_PAPER = 'Rohlfing and Maurer, "Shape-based averaging", IEEE Transactions on Image Processing 16, 2007.'
CLIQUE_PAPER = (
    'Grötschel and Wakabayashi, "A cutting plane algorithm for a clustering problem", '
    "Mathematical Programming 45, 1989."
)
STAPLE_PAPERS = (
    'Warfield, Zou and Wells, "Simultaneous truth and performance level estimation (STAPLE): an algorithm for the '
    'validation of image segmentation", IEEE Transactions on Medical Imaging 23, 2004.',
    'Rohlfing, Russakoff and Maurer, "Performance-based classifier combination in atlas-based image segmentation using '
    'expectation-maximization parameter estimation", IEEE Transactions on Medical Imaging 23, 2004.',
)

# The first row of each kind is its default.
FUSE_METHODS = {
    method.name: method
    for method in (
        FuseMethod(
            "median",
            "segments",
            "The partition with the least variation of information to the experts",
            (VOI_PAPER, FBES_PAPER),
        ),
        FuseMethod(
            "fbes", "segments", "Fineness based ensemble segmentation, solved exactly", (FBES_PAPER,), has_prior=True
        ),
        FuseMethod("amus", "segments", "FBES's predecessor, with one error rate an expert", (FBES_PAPER,)),
        FuseMethod(
            "majority",
            "classes",
            "A majority without outliers, with tied outlines put between the experts'",
            (SHAPE_AVERAGING_PAPER,),
        ),
        FuseMethod("staple", "classes", "Multi-label STAPLE, which learns each expert's confusions", STAPLE_PAPERS),
        FuseMethod("vote", "classes", "Each pixel's commonest class"),
        FuseMethod(
            "matching",
            "objects",
            "An exact matching of all experts' shapes at once, and a vote on each object",
            (CLIQUE_PAPER,),
        ),
    )
}
KINDS = tuple(dict.fromkeys(method.kind for method in FUSE_METHODS.values()))

# The first row is the default.
COMBINE_METHODS = {
    method.name: method
    for method in (
        CombineMethod("profile", "profile", "A weighted tree on a sample, then a latent class model, in linear time"),
        CombineMethod("fbes", "fbes", "FBES over all pairs of items, solved exactly", k="refused", has_prior=True),
        CombineMethod("pivot", "pivot", "Each item joins the pivot that it co-occurs with most"),
        CombineMethod("average", "linkage", "Average linkage of the co-association"),
        CombineMethod("single", "linkage", "Single linkage of the co-association"),
        CombineMethod("complete", "linkage", "Complete linkage of the co-association"),
        CombineMethod("pam", "pam", "Partitioning around medoids, on the co-association", k="needed"),
    )
}
DEFAULT_COMBINE_METHOD = next(iter(COMBINE_METHODS))


def methods_for(kind: str) -> list[str]:
    """Return the names of the methods that fuse a kind of mask, with the default first."""
    return [method.name for method in FUSE_METHODS.values() if method.kind == kind]
