"""Fusing segments: against plain versions and exhaustive search, and on cases whose answer is known."""

import baseline
import numpy as np
import pandas as pd
import pytest
from helpers import cells, partitions, same_partition, scaled, stacks
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label

import consensus_dask as cd
from consensus_dask.demo import generate
from consensus_dask.model.atoms import find_atoms
from consensus_dask.model.median import find_median_partition
from consensus_dask.segmentation.regions.cells import cells_from_runs
from consensus_dask.segmentation.regions.runs import find_runs
from consensus_dask.segmentation.regions.speckle import MIN_SHARE_OF_REGION, SPECK_AREA, remove_specks
from consensus_dask.solver.graph import with_adjacency

METHODS = ["median", "fbes", "amus"]


@given(stacks(), st.data())
def test_cells_are_the_connected_regions_in_any_memory_order(masks, data):
    reordered = [np.asarray(mask, order=data.draw(st.sampled_from("CF"))) for mask in masks]
    runs = find_runs(reordered, [""] * len(masks))
    found, cell = cells_from_runs(runs, connected=True)
    regions = label(np.tensordot(4 ** np.arange(len(masks)), masks, 1) + 1, connectivity=1)
    # Number the regions by their first pixel, which scikit-image does not do if an axis has length 1.
    regions = pd.factorize(regions.ravel())[0].reshape(regions.shape)
    assert np.array_equal(runs.paint(cell), regions)
    assert np.array_equal(np.moveaxis(found.values[found.row][regions], -1, 0), masks)
    faces = np.zeros((len(found.row),) * 2)
    for axis in range(regions.ndim):
        np.add.at(faces, (np.delete(regions, 0, axis), np.delete(regions, -1, axis)), 1)
    faces = np.triu(faces + faces.T, 1)
    assert np.array_equal(found.ends, np.argwhere(faces)) and np.array_equal(found.faces, faces[faces > 0])


@pytest.mark.parametrize("seed", range(4))
def test_fbes_equals_the_plain_version(seed):
    masks = np.array(cells(seed))[:, :96, :96]
    superpixels = scaled(np.arange(32 * 32).reshape(32, 32), 3)
    # With no majority tied, which the paper leaves open, the two must agree exactly.
    masks = np.array([scaled(mask[1::3, 1::3], 3) for mask in masks])
    result = cd.fuse(masks, method="fbes", superpixels=superpixels, background=None)
    assert result.optimal and result.converged
    assert same_partition(result.labels, baseline.fbes(masks, superpixels))


def test_a_superpixel_takes_each_experts_majority():
    result = cd.fuse([[[1, 1, 1, 1, 2, 2]]] * 3, method="fbes", superpixels=[[5, 5, 5, 9, 9, 9]])
    assert result.labels.tolist() == [[1, 1, 1, 2, 2, 2]]


def test_slic_superpixels_stay_whole():
    truth, masks = generate(0)
    superpixels = cd.superpixels(np.random.default_rng(0).random((256, 3))[truth])
    labels = cd.fuse(masks, method="fbes", superpixels=superpixels).labels
    assert cd.metrics.gce(superpixels, labels) == 0 and cd.metrics.object_f1(labels, truth) > 0.8


def test_the_prior_turns_from_fine_to_coarse():
    results = [cd.fuse(cells(), prior=prior) for prior in (1e-6, 0.5, 1 - 1e-6)]
    assert results[0].method == "fbes"
    assert results[0].labels.max() > results[1].labels.max() > results[2].labels.max() > 0
    foreground = np.array(cells()) > 0
    assert results[2].labels[foreground.all(axis=0)].all() and not results[2].labels[~foreground.any(axis=0)].any()


@pytest.mark.parametrize("method", METHODS)
@given(masks=stacks(), seed=st.integers(0, 99), ignore=st.sampled_from([None, 3]))
def test_no_order_of_ids_or_experts_matters(method, masks, seed, ignore):
    random = np.random.default_rng(seed)
    order = random.permutation(len(masks))
    renamed = [np.r_[0, random.permutation(2) + 10**10, 3][mask] for mask in masks]
    masks = [np.array([0, 5, 6, 3])[mask] for mask in masks]
    if any(len(np.setdiff1d(version, [0, ignore or 0])) == 1 for version in (masks, renamed)):
        return  # binary masks are read by their pieces
    first = cd.fuse(masks, method=method, ignore=ignore)
    second = cd.fuse([renamed[expert] for expert in order], method=method, ignore=ignore)
    assert same_partition(first.labels, second.labels) and np.array_equal(first.labels == 0, second.labels == 0)
    assert np.array_equal(first.confidence, second.confidence)
    assert np.allclose(first.experts.to_numpy()[order], second.experts.to_numpy(), equal_nan=True)


def test_the_median_is_nearly_always_the_least_summed_voi():
    def entropy(labels, sizes):
        """Return the entropy in bits of each row of `labels` (n_partitions, n_items)."""
        shares = np.einsum("pik,i->pk", labels[:, :, None] == np.arange(labels.max() + 1), sizes / sizes.sum())
        return -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(axis=1)

    def cost(labels, values, sizes):
        """Return each partition's summed VoI to the columns of `values`, less the experts' own entropies."""
        return sum(2 * entropy(labels * 3 + column, sizes) - entropy(labels, sizes) for column in values.T)

    n_optimal = 0
    for seed in range(60):
        random = np.random.default_rng(seed)
        values = np.where(
            random.random((7, 5)) < 0.25, random.integers(3, size=(7, 5)), random.integers(3, size=(7, 1))
        )
        sizes = random.integers(1, 50, 7) * 1.0
        atoms, atom = find_atoms(values, sizes, None, None)
        start = atoms.groups[:, 0]
        found, at_start = cost(np.array([find_median_partition(atoms, start)[atom], start[atom]]), values, sizes)
        assert found <= at_start + 1e-9
        n_optimal += found <= cost(partitions(7), values, sizes).min() + 1e-9
    assert n_optimal >= 54


@pytest.mark.parametrize("seed", range(20))
def test_a_small_piece_goes_just_where_too_few_experts_drew_it(seed):
    random = np.random.default_rng(seed)
    truth = np.pad(scaled(random.integers(1, 4, (6, 6)), 3), 8)
    masks = np.where(random.random((4, *truth.shape)) < 0.15, random.integers(4, size=(4, *truth.shape)), truth)
    masks[0, :15], masks[1] = 9, 0
    runs = find_runs(list(masks), [""] * 4)
    regions, cell_of_run = cells_from_runs(runs, connected=True)
    atoms, atom_of_row = find_atoms(regions.values, np.ones(len(regions.values)), None, 9)
    graph, given = with_adjacency(len(regions.row), regions.ends, regions.faces), regions.values[regions.row, 3]
    kept = remove_specks(regions, graph, atoms.groups, atom_of_row[regions.row], given.astype(int), min_support=0.5)
    cleaned = runs.paint(kept[cell_of_run])
    pieces, *drawn = (label(mask, background=-1, connectivity=1) for mask in (masks[3], *masks))
    n_changed = 0
    for is_piece in (pieces == number for number in range(1, pieces.max() + 1)):
        overlaps = [
            np.bincount(own[is_piece & (mask != 9)], minlength=own.max() + 1)
            for own, mask in zip(drawn, masks, strict=True)
        ]
        n_drew = sum(
            (shared >= MIN_SHARE_OF_REGION * np.bincount(own.ravel()))[1:].sum()
            for shared, own in zip(overlaps, drawn, strict=True)
        )
        is_speck = is_piece.sum() < SPECK_AREA and 2 * n_drew < sum(shared.any() for shared in overlaps)
        assert is_speck or (cleaned[is_piece] == masks[3][is_piece]).all()
        n_changed += (cleaned[is_piece] != masks[3][is_piece]).all() - is_speck / 2
    assert n_changed > 0  # A speck may get its own label back through another, but most do not.


@pytest.mark.parametrize("factor", [1, 8])
def test_two_objects_and_the_background(factor):
    masks = [scaled(row, factor) for row in ([5, 5, 5, 5, 0], [1, 1, 2, 2, 0], [7, 7, 3, 3, 0])]
    result = cd.fuse(masks)
    assert np.array_equal(result.labels, scaled([1, 1, 2, 2, 0], factor))
    assert result.experts["fineness"].idxmin() == 0 and result.confidence[0, -1] == 1


@pytest.mark.parametrize("method", METHODS)
def test_what_all_agree_on_survives_however_thin(method):
    mask = np.zeros((40, 40), int)
    mask[3, 3], mask[10, 2:38], mask[20:30, 2:10], mask[20:30, 20:30] = 1, 2, 3, 3
    result = cd.fuse([mask, mask * 7, (mask > 0) * (9 - mask)], method=method)
    assert same_partition(result.labels, mask if method == "median" else label(mask))
    assert np.array_equal(result.labels == 0, mask == 0)
    assert method != "median" or (result.confidence == 1).all()


def test_a_thin_line_survives_outlines_that_differ():
    masks = np.zeros((5, 30, 200), int)
    for expert, (top, bottom) in enumerate([(10, 12), (10, 12), (9, 12), (10, 13), (11, 13)]):
        masks[expert, top:bottom, 5:-5] = expert + 2
    for method in METHODS:
        assert cd.fuse(masks, method=method).labels[11, 5:-5].all()


@pytest.mark.parametrize("experts", [2, 4, 6])
def test_an_object_that_half_drew_is_kept(experts):
    masks = np.zeros((experts, 60, 60), int)
    masks[:, 40:55, 40:55] = 3
    for expert in range(experts // 2):
        masks[expert, 5 + expert : 20 + expert, 5:20] = 8
    result = cd.fuse(masks, kind="segments")
    assert result.labels[12, 12] not in (0, result.labels[45, 45]) and result.confidence[12, 12] == 0.5
    assert len(np.unique(result.labels)) == 3


@pytest.mark.parametrize("method", METHODS)
def test_empty_masks_one_expert_and_two(method):
    empty, one, two = (cd.fuse(masks, method=method) for masks in (np.zeros((3, 5, 5)), cells()[:1], cells()[:2]))
    assert not empty.labels.any() and (empty.confidence == 1).all()
    assert np.array_equal(one.labels, cells()[0]) if method == "median" else cd.metrics.gce(one.labels, cells()[0]) == 0
    assert cd.metrics.object_f1(two.labels, generate(0)[0]) > 0.85 and "can't be ranked" in repr(two)
    assert np.isfinite(two.experts).all(axis=None) and empty.dispute == 0 and (empty.experts["reliability"] == 1).all()
    assert np.isnan(one.dispute) and one.experts["reliability"].isna().all()


def discs(random, radius, jitter):
    """Return a mask of 25 numbered discs, each shifted at random with the standard deviation `jitter`."""
    y, x = np.mgrid[:300, :300]
    cell, offsets = y // 60 * 5 + x // 60, random.normal(30, jitter, (2, 25))
    return (np.hypot(y % 60 - offsets[0, cell], x % 60 - offsets[1, cell]) <= radius) * (cell + 1)


@pytest.mark.parametrize(("drew", "experts", "objects"), [(12, 20, 25), (6, 10, 25), (3, 5, 25), (4, 10, 0)])
def test_objects_that_most_drew_survive_loose_outlines(drew, experts, objects):
    random = np.random.default_rng(0)
    masks = [discs(random, 8, 1.5) * (expert < drew) for expert in range(experts)]
    assert cd.fuse(masks, kind="segments").labels.max() == objects


@pytest.mark.parametrize(("radius", "jitter"), [(20, 2.5), (8, 1), (4, 0.5)])
def test_two_experts_slivers_become_no_objects(radius, jitter):
    random = np.random.default_rng(0)
    assert cd.fuse([discs(random, radius, jitter) for _ in range(2)], kind="segments").labels.max() == 25


def test_reliability_falls_with_the_number_of_errors():
    truth = discs(np.random.default_rng(0), 8, 0)
    strays = np.roll(discs(np.random.default_rng(0), 3, 0), 20, (0, 1))
    scores = [
        cd.fuse(
            [truth, truth, truth, truth + (strays > 0) * (strays <= count) * (strays + 50)], kind="segments"
        ).experts
        for count in (0, 1, 25)
    ]
    assert [table["theta0"][3] + table["theta1"][3] - 1 for table in scores] == pytest.approx([1, 26 / 27, 26 / 51])
    assert scores[0]["reliability"][3] > scores[1]["reliability"][3] > scores[2]["reliability"][3]
    assert [table["extras"][3] for table in scores] == [0, 1, 25]


def test_an_empty_mask_does_not_agree_with_a_large_object():
    mask = np.pad(np.full((18, 18), 5), 1)
    result = cd.fuse([mask, mask, 0 * mask], kind="segments")
    assert (result.confidence[0, 0], result.confidence[9, 9], result.dispute) == pytest.approx((1, 2 / 3, 2 / 3))


def test_an_unseen_stripe_does_not_split_a_binary_object():
    mask = np.pad(np.ones((20, 20), int), 5)
    striped = np.where(abs(np.arange(30) - 15) < 2, 9, mask)
    assert np.array_equal(cd.fuse([mask, striped, striped], kind="segments", ignore=9).labels, mask)


def test_large_ids_stay_distinct():
    mask = scaled(np.array([255, 256, 512, 3 * 10**9, 2**63 + 5, 0], np.uint64))
    other = scaled([1, 2, 3, 4, 5, 0])
    assert np.array_equal(cd.fuse([mask, mask, other], kind="segments").labels, other)


def test_binary_masks_as_segments_are_their_pieces():
    mask = scaled([1, 0, 1, 1, 0, 1])
    assert np.array_equal(cd.fuse([mask, mask * 255, mask > 0], kind="segments").labels, scaled([1, 0, 2, 2, 0, 3]))


def test_ids_pass_over_the_background_and_the_ignored_value():
    masks = [scaled(row) for row in ([1, 7, 8, 2, 9], [1, 5, 6, 2, 2], [1, 4, 3, 2, 2])]
    result = cd.fuse(masks, kind="segments", background=1, ignore=2)
    assert np.array_equal(result.labels, scaled([1, 3, 4, 2, 5]))
    assert np.array_equal(result.confidence, scaled([1, 1, 1, 0, 1]))


def test_an_expert_who_saw_half_the_image_is_scored_on_that_half():
    masks = cells()
    whole = cd.fuse(masks, kind="segments")
    masks[0] = np.where(np.arange(192) < 96, masks[0], 255)
    half = cd.fuse(masks, kind="segments", ignore=255)
    assert 255 not in half.labels and cd.metrics.object_f1(half.labels, whole.labels) > 0.85
    assert half.experts["reliability"][0] == pytest.approx(whole.experts["reliability"][0], abs=0.1)


def test_a_careless_or_shifted_expert_hardly_moves_the_median():
    truth, masks = generate(1)
    good = [masks["careful"], masks["steady"], np.roll(truth, 1, 0), np.roll(truth, 1, 1), truth]
    before = cd.fuse(good, kind="segments").labels
    for bad in (np.roll(truth, 9, (0, 1)), truth[::-1, ::-1], truth * 0):
        after = cd.fuse([*good, bad], kind="segments")
        assert cd.metrics.object_f1(after.labels, before) == 1 and cd.metrics.voi(after.labels, before) < 0.25
        assert after.experts["reliability"].idxmin() == 5


def test_the_median_leaves_no_speckle_and_beats_every_expert():
    truth, masks = generate(2)
    labels = cd.fuse(masks).labels
    assert label(labels, connectivity=1).max() == labels.max()
    assert cd.metrics.voi(labels, truth) < min(cd.metrics.voi(mask, truth) for mask in masks.values())


@pytest.mark.parametrize("method", METHODS)
def test_touching_objects_in_a_volume_stay_apart(method):
    truth = np.zeros((20, 20, 30), int)
    truth[4:16, 4:16, 3:15], truth[4:16, 4:16, 15:27] = 1, 2
    masks = [np.roll(truth, 1, axis) * (axis + 2) for axis in range(3)]
    assert cd.metrics.object_f1(cd.fuse(masks, method=method).labels, truth) == 1


def test_an_unproven_result_says_so():
    masks = np.random.default_rng(0).integers(1, 4, (5, 12, 12, 12))
    result = cd.fuse(masks, method="fbes", superpixels=np.arange(12**3).reshape(12, 12, 12), time_limit=0)
    assert not result.optimal and 0 < result.gap <= 1 and "Not proven" in repr(result)


@pytest.mark.parametrize(
    ("masks", "options", "message"),
    [
        ([], {}, "1 to 1,000 masks"),
        ("masks.png", {}, "fuse_corpus"),
        ([np.zeros((2, 2)), np.zeros((2, 3))], {}, r"mask 0 is \(2, 2\), but mask 1 is \(2, 3\)"),
        (np.zeros((2, 2, 2, 2, 2)), {}, "2D or 3D"),
        ({"ann": [[0, 0.5]]}, {}, "mask 'ann' holds the value 0.5: it looks like a probability map"),
        ([[[0, np.nan]]], {}, "NaN"),
        ([[["a"]]], {}, "whole numbers"),
        ([[[1]]], {"method": "mean"}, "method must be one of"),
        ([[[1]]], {"method": "vote", "kind": "segments"}, "fuses classes"),
        ([[[1]]], {"prior": 1}, "strictly between"),
        ([[[1]]], {"prior": 0.5, "method": "median"}, "only the method 'fbes'"),
        ([[[1]]], {"method": "vote", "superpixels": [[1]]}, "apply to segments"),
        ([[[1]]], {"ignore": 0}, "both background and ignored"),
        ([[[1]]], {"background": 0.5}, "whole number"),
    ],
)
def test_mistakes_are_named(masks, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.fuse(masks, **options)
