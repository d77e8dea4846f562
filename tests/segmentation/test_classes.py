"""Fusing classes, against pixel-by-pixel versions, and inferring the kind of the masks."""

from collections import Counter

import numpy as np
import pytest
from helpers import cells, disc, scaled, stacks
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import consensus_dask as cd

METHODS = ["majority", "staple", "vote"]


def noisy_masks(accuracies, seed=0):
    """Return a true mask of three classes, and for each accuracy a copy whose other pixels are drawn at random."""
    random = np.random.default_rng(seed)
    truth = random.choice([0, 2, 7], (80, 80), p=[0.6, 0.3, 0.1])
    wrong = random.choice([0, 2, 7], (len(accuracies), 80, 80))
    return truth, np.where(random.random(wrong.shape) < np.reshape(accuracies, (-1, 1, 1)), truth, wrong)


@given(stacks(), st.sampled_from([None, 3]))
def test_the_vote_equals_counting_each_pixel(masks, ignore):
    result = cd.fuse(masks, method="vote", ignore=ignore)
    assert result.labels.dtype == masks.dtype
    for pixel in np.ndindex(masks.shape[1:]):
        counts = Counter(mask[pixel].item() for mask in masks if mask[pixel] != ignore)
        winner = max(counts, key=lambda value, counts=counts: (counts[value], value != 0, -value), default=ignore)
        assert result.labels[pixel] == winner
        assert result.confidence[pixel] == pytest.approx(counts[winner] / max(counts.total(), 1))


def test_staple_equals_em_on_every_pixel():
    truth, masks = noisy_masks([0.95, 0.8, 0.5, 0.4, 0.3])
    one_hot = masks.reshape(5, -1, 1) == np.array([0, 2, 7])
    posterior, prior = one_hot.mean(axis=0), one_hot.mean(axis=(0, 1))
    for _ in range(500):
        confusion = np.einsum("pt,eps->ets", posterior, one_hot) / posterior.sum(axis=0)[:, None]
        posterior = prior * np.einsum("ets,eps->ept", confusion, one_hot).prod(axis=0) * one_hot.any(axis=0)
        posterior /= posterior.sum(axis=1, keepdims=True)
    result = cd.fuse(masks, method="staple")
    assert result.converged and result.classes.tolist() == [0, 2, 7]
    assert np.allclose(result.confusion, confusion, atol=1e-3)
    assert np.array_equal(result.labels.ravel(), result.classes[posterior.argmax(axis=1)])
    assert (result.labels != truth).sum() < (cd.fuse(masks, method="vote").labels != truth).sum() / 2
    assert result.experts["reliability"].is_monotonic_decreasing


def test_fineness_says_who_marks_more_than_the_consensus():
    masks = [disc(radius) for radius in (8, 10, 13)]
    result, areas = cd.fuse(masks, method="vote"), np.sum(masks, axis=(1, 2), dtype=int)
    assert result.experts["fineness"].tolist() == pytest.approx((areas - areas[1]) / (areas + areas[1]))


@pytest.mark.parametrize("method", METHODS)
def test_a_tie_goes_to_a_real_class_with_low_confidence(method):
    first, second = (cd.fuse(masks, method=method) for masks in ([[[1, 1]], [[1, 2]]], [[[1, 2]], [[1, 1]]]))
    assert first.labels[0, 0] == 1 and first.labels[0, 1] in (1, 2) and np.array_equal(first.labels, second.labels)
    assert first.confidence.tolist() == [[1, 0.5]]


@pytest.mark.parametrize("method", METHODS)
def test_binary_masks_keep_their_own_values(method):
    masks = np.array([mask > 0 for mask in cells()])
    foreground = cd.fuse(masks, method=method).labels
    assert foreground.dtype == bool
    for white in (1, 255):
        assert np.array_equal(cd.fuse(masks * np.uint8(white), method=method).labels, foreground * white)
    mixed = [masks[0], masks[1] * np.uint8(1), *(masks[2:] * np.uint8(255))]
    assert np.array_equal(cd.fuse(mixed, method=method).labels, foreground * 255)


@pytest.mark.parametrize("method", METHODS)
def test_an_ignored_value_casts_no_vote(method):
    masks = [[[1, 255]], [[1, 255]], [[1, 2]]]
    assert cd.fuse(masks, method=method, ignore=255).labels.tolist() == [[1, 2]]
    assert cd.fuse(masks, method="vote").labels.tolist() == [[1, 255]]
    assert cd.fuse(np.full((2, 1, 2), 9), method=method, ignore=9).labels.tolist() == [[9, 9]]


@pytest.mark.parametrize("method", METHODS)
def test_empty_masks_and_one_expert(method):
    empty, one = cd.fuse(np.zeros((3, 4, 4), int), method=method), cd.fuse(cells()[:1], method=method)
    assert not empty.labels.any() and np.array_equal(one.labels, cells()[0])
    assert empty.dispute == 0 and (empty.experts["reliability"] == 1).all() and empty.objects.empty
    assert np.isnan(one.dispute) and one.experts["reliability"].isna().all() and not one.optimal


def test_scaled_integers_are_rounded():
    assert cd.fuse([[[0.9882, 2.0235, 7014.9999]]] * 2).labels.tolist() == [[1, 2, 7015]]


def test_the_kind_is_decided_from_the_ids():
    _, classes = noisy_masks([0.9, 0.9, 0.9])
    assert cd.fuse(classes).method == "majority" and set(np.unique(cd.fuse(classes).labels)) == {0, 2, 7}
    assert cd.fuse(cells()).method == "median"
    assert cd.fuse([np.pad(scaled([1]), 2) * value for value in (3, 7)]).kind == "segments"
    assert cd.fuse([np.pad(scaled([1]), 2) * value for value in (1, 255)]).kind == "classes"


def test_ambiguous_masks_get_a_question():
    with pytest.raises(cd.InputError, match=r"80% as often.*Give the kind"):
        cd.fuse([[[1] * 8 + [2, 3]], [[1] * 8 + [3, 2]]])
    on_white = 255 - np.pad(scaled([255]), 2)
    with pytest.raises(cd.InputError, match="border is mostly 255"):
        cd.fuse([on_white] * 3)
    assert np.array_equal(cd.fuse([on_white] * 3, background=255).labels, on_white)


def test_smoothed_masks_are_not_taken_for_many_objects():
    masks = [gaussian_filter(np.pad(np.full((30, 30), 255.0), 9), sigma).round() for sigma in (1.5, 2, 2.2)]
    with pytest.raises(cd.InputError, match="looks like a smoothed mask"):
        cd.fuse(masks)


def test_too_many_classes_are_refused():
    with pytest.raises(cd.InputError, match="limited to 1,000"):
        cd.fuse([np.arange(2000).reshape(40, 50)] * 2, kind="classes")


def test_a_few_experts_who_swap_or_dispute_classes_do_not_make_them_segments():
    sides = np.pad(scaled([1, 0, 2]), 2)
    swapped = [sides] * 4 + [np.array([0, 2, 1])[sides]]
    graded = [[np.pad(scaled([grade]), 2) for grade in grades] for grades in ((3, 3, 4), (3, 3, 4, 4), (3, 3, 4, 5))]
    for masks in (swapped, *graded):
        with pytest.raises(cd.InputError, match="swapped or disputed"):
            cd.fuse(masks)
    scores = cd.fuse(swapped, kind="classes").class_scores
    assert scores["confused_with"].dropna().to_dict() == {(4, 1): 2, (4, 2): 1} and scores["dice"][4].max() == 0


def test_the_kind_is_found_from_those_who_marked_anything():
    empty = [np.zeros((192, 192), np.uint8)] * 295
    assert cd.fuse([*empty, *cells()]).kind == "segments"
    assert cd.fuse([*empty, *[cells()[0]] * 5]).kind == "classes"


@pytest.mark.parametrize(
    "masks", [np.zeros((20, 30)), np.zeros((20, 30, 3)), [np.zeros((20, 30, 3))] * 2, np.zeros((2, 20, 30, 4))]
)
def test_one_mask_and_colour_images_are_refused_with_their_shape(masks):
    with pytest.raises(cd.InputError, match="20, 30"):
        cd.fuse(masks)
