"""The method `majority` and the quorum, on cases with a right answer and against pixel-by-pixel versions."""

import dask.array as da
import numpy as np
import pytest
from helpers import disc, scaled, stacks
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt, gaussian_filter

import consensus_dask as cd
from consensus_dask.segmentation.regions.ties import MAX_DISTANCE_PIXELS


def majority(masks, **options):
    return cd.fuse(masks, method="majority", **options)


@pytest.mark.parametrize("careless", [disc(30), disc(12, (85, 15)), disc(0) * 0])
def test_three_sound_experts_carry_it_and_two_careless_ones_come_last(careless):
    result = majority([careless, *[disc(20)] * 3, careless])
    assert np.array_equal(result.labels, disc(20))
    assert set(result.experts["reliability"].nsmallest(2).index) == {0, 4}


def test_a_thin_branch_of_three_in_five_is_kept():
    branched = disc(15)
    branched[50, 50:99] = 1
    assert np.array_equal(majority([branched] * 3 + [disc(15)] * 2).labels, branched)


def test_two_experts_get_the_outline_between_theirs():
    labels = majority([disc(20), disc(30)]).labels
    assert (disc(24) <= labels).all() and (labels <= disc(26)).all()


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 0.7, 0.7), (0.3, 1, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_ties_equal_the_sum_of_distance_transforms(spacing, seed):
    random, shape = np.random.default_rng(seed), (12, 50, 60)
    radius = np.linalg.norm(np.indices(shape).T / np.array(shape) - 0.5, axis=-1).T
    masks = [radius + gaussian_filter(random.normal(size=shape), 4) < size for size in (0.3, 0.4)]
    limit = MAX_DISTANCE_PIXELS * min(spacing)
    depth = sum(
        distance_transform_edt(mask, spacing).clip(max=limit) - distance_transform_edt(~mask, spacing).clip(max=limit)
        for mask in masks
    )
    assert np.array_equal(majority(masks, spacing=spacing).labels, depth > -1e-9)


def test_two_classes_meet_between_the_experts_borders():
    masks = [np.where(np.arange(40) < border, 1, 2)[None].repeat(5, 0) for border in (10, 20)]
    assert np.array_equal(majority(masks).labels[2], np.where(np.arange(40) < 15, 1, 2))


def test_an_object_that_half_drew_is_kept_also_within_another_class():
    spot = disc(3, (10, 10))
    assert np.array_equal(majority([disc(20) + spot, disc(20)]).labels, disc(20) + spot)
    assert np.array_equal(majority([disc(20) + disc(4), disc(20)]).labels, disc(20) + disc(4))


def test_a_small_lesion_that_three_of_four_drew_a_little_apart_is_kept():
    masks = np.zeros((4, 8, 20, 20), np.uint8)
    for reader, (y, x) in enumerate([(8, 8), (9, 8), (8, 10)]):
        masks[reader, 3:5, y : y + 2, x : x + 5] = 1
    [lesion] = majority(masks, spacing=(2.5, 0.5, 0.5)).objects.itertuples()
    assert (lesion.kept, lesion.votes, lesion.missed_by) == (True, 3, (3,))
    assert 12 <= lesion.pixels <= 28 and lesion.size == lesion.pixels * 2.5 * 0.5 * 0.5


@given(stacks(experts=(1, 5)), st.sampled_from([None, 3]), st.randoms(use_true_random=False))
def test_a_pixel_gets_a_class_that_it_was_given_whatever_the_order(masks, ignore, random):
    labels = majority(list(masks), ignore=ignore).labels  # one array of five narrow masks would look like a photograph
    assert (masks == labels).any(axis=0).all()
    is_unanimous = ((masks == labels) | (masks == ignore)).all(axis=0)
    is_disputed = np.any([(a != b) & (a != ignore) & (b != ignore) for a in masks for b in masks], axis=0)
    assert is_unanimous[~is_disputed].all() and np.array_equal(labels == ignore, (masks == ignore).all(axis=0))
    assert np.array_equal(majority(random.sample(list(masks), len(masks)), ignore=ignore).labels, labels)


@settings(max_examples=12)
@given(
    st.integers(0, 999), st.sampled_from([2, 4]), st.sampled_from([(90, 130), (9, 50, 70)]), st.sampled_from([None, 3])
)
def test_tiles_give_the_same_result(seed, n_experts, shape, ignore):
    random = np.random.default_rng(seed)
    field = gaussian_filter(random.normal(size=(n_experts + 1, *shape)), (0, *[8] * len(shape)))
    masks = np.digitize((field[0] + 0.5 * field[1:]) / field.std(), [-0.3, 0.5, 1.5]).astype(np.uint8)
    chunks, spacing = (1, *random.integers(np.array(shape) // 3, shape)), random.uniform(0.5, 3, len(shape))
    whole, tiled = (majority(each, ignore=ignore, spacing=spacing) for each in (masks, da.from_array(masks, chunks)))
    for name in ("labels", "confidence", "soft_labels"):
        assert np.array_equal(getattr(tiled, name).compute(), getattr(whole, name))
    assert tiled.experts.equals(whole.experts) and tiled.objects.equals(whole.objects)


@pytest.mark.parametrize("method", ["majority", "staple", "vote"])
@given(stacks(experts=(3, 4)), st.sampled_from([1, 2, 3, "50%", "75%", "100%"]), st.sampled_from([None, 3]))
def test_a_quorum_counts_the_marks_on_each_pixel(method, masks, quorum, ignore):
    n_seen, n_marked = (masks != ignore).sum(axis=0), ((masks != ignore) & (masks != 0)).sum(axis=0)
    is_kept = n_marked >= quorum if isinstance(quorum, int) else 100 * n_marked >= int(quorum[:-1]) * n_seen
    labels = cd.fuse(masks, method=method, quorum=quorum, ignore=ignore).labels
    assert np.array_equal((labels != 0)[n_seen > 0], is_kept[n_seen > 0]) and (labels[n_seen == 0] == ignore).all()


@pytest.mark.parametrize(("quorum", "kept"), [(1, [1, 2, 3, 4]), (2, [2, 3, 4]), ("75%", [3, 4]), (4, [4])])
def test_a_quorum_keeps_whole_segments(quorum, kept):
    masks = [np.roll(scaled([0, 1, 0, 2, 0, 3, 0, 4, 0]), expert % 2, 1) for expert in range(4)]
    masks = [np.where(mask > expert, mask + 10 * expert, 0) for expert, mask in enumerate(masks)]
    objects = cd.fuse(masks, kind="segments", quorum=quorum).objects
    assert sorted(objects["votes"][objects["kept"]]) == kept and len(objects) == 4
    assert (objects["pixels"] >= 56).all()


@pytest.mark.parametrize("options", [{"quorum": 0}, {"quorum": 0.75}, {"quorum": "150%"}, {"spacing": (1, 0)}])
def test_a_quorum_or_spacing_that_means_nothing_is_refused(options):
    with pytest.raises(cd.InputError, match=next(iter(options))):
        majority([disc(5)] * 2, **options)


def test_a_quorum_that_cannot_be_met_is_warned_of():
    with pytest.warns(UserWarning, match="2 experts can't meet a quorum of 3"):
        assert not majority([disc(5)] * 2, quorum=3).labels.any()


def test_what_half_drew_is_kept_though_it_touches_another_object():
    alone, branched = disc(15, (50, 30)), disc(15, (50, 30)) | disc(10, (50, 70))
    branched[50, 30:70] = 1
    assert np.array_equal(majority([branched, branched, alone, alone]).labels, branched)


def test_what_most_drew_is_kept_though_some_of_them_are_outliers():
    big, small = disc(20), disc(5, (10, 10))
    assert np.array_equal(majority([big | small, big, big, small, small]).labels, big | small)
