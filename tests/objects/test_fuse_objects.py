"""`fuse_objects`: the matching against brute force, the merged shapes, and the scores."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import shapely
from drawn import as_geometry, blob, box, iou, outline, readings_of, team
from helpers import partitions
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as rle
from scipy.optimize import linear_sum_assignment

import consensus_dask as cd
from consensus_dask.objects.geometry import overlaps
from consensus_dask.objects.method import matching

pytestmark = pytest.mark.filterwarnings("ignore:__array__")
small_boxes = st.tuples(st.integers(0, 2), st.integers(0, 1), *[st.integers(0, 4)] * 2, *[st.integers(2, 5)] * 2)


def kept(result, *columns):
    return result.objects.query("kept")[list(columns)].to_numpy().tolist()


def as_polygon(entry):
    x, y, width, height = entry["bbox"]
    return shapely.box(x, y, x + width, y + height)


@given(st.lists(small_boxes, min_size=1, max_size=7))
def test_the_matching_is_the_best_of_all_partitions(rows):
    def enter(builder):
        for expert, name, x, y, width, height in rows:
            builder.box(builder.tag(expert, name), x, y, x + width, y + height)

    def weight(a, b):
        threshold = matching.MIN_IOU if a[1] == b[1] else matching.MIN_IOU_ACROSS_CLASSES
        return -99 if a[0] == b[0] else iou(*(as_polygon({"bbox": each[2:]}) for each in (a, b))) - threshold

    weights = {(a, b): weight(rows[a], rows[b]) for a, b in combinations(range(len(rows)), 2)}
    readings = readings_of(enter, 3)
    found = matching.match_shapes(readings, overlaps.find_overlaps(readings, None), None)
    values = [
        sum(w for (a, b), w in weights.items() if each[a] == each[b]) for each in (found.object, *partitions(len(rows)))
    ]
    assert values[0] == pytest.approx(max(values)) and not found.gap.any()


def test_a_chain_is_judged_with_the_pairs_that_lie_far_apart_in_it():
    """Each box attracts only its neighbours, so the first graph lacks most pairs, and one expert is at both ends."""
    drawn = {expert: [box(5 * expert, 0, 10, 10)] for expert in range(8)}
    drawn[0].append(box(40, 0, 10, 10))
    result = cd.fuse_objects(drawn, quorum=1)
    assert result.optimal and result.objects["votes"].max() <= 3 and result.objects["votes"].sum() == 9


@settings(max_examples=25)
@given(st.integers(0, 999))
def test_the_order_of_experts_and_shapes_changes_nothing(seed):
    drawn = {
        name: [box(*np.round(each["bbox"], -1) + 10, each["category"]) for each in boxes]
        for name, boxes in team(seed).items()
    }
    shuffled = {name: drawn[name][::-1] for name in reversed(drawn)}
    first, second = (cd.fuse_objects(each) for each in (drawn, shuffled))
    assert first.dispute == pytest.approx(second.dispute)
    assert first.objects["votes"].sum() == second.objects["votes"].sum()
    drawn = team(seed)
    first, second = (cd.fuse_objects(each) for each in (drawn, {name: drawn[name][::-1] for name in reversed(drawn)}))
    columns = ["votes", "kept", "class", "x", "y", "width", "height"]
    pd.testing.assert_frame_equal(first.objects[columns], second.objects[columns])
    pd.testing.assert_frame_equal(first.experts, second.experts[::-1])


def test_a_person_keeps_the_pixels_under_their_coat():
    both = [outline(shapely.box(0, 0, 30, 30), "person"), outline(shapely.box(5, 5, 25, 25), "coat")]
    result = cd.fuse_objects([both] * 3)
    assert kept(result, "class", "size") == [["person", 900], ["coat", 400]] and result.dispute == 0
    assert np.bincount(result.labels.ravel()).tolist() == [0, 500, 400]
    assert len(cd.fuse_objects([both[:1], both[1:]]).objects) == 2


def test_a_disputed_class_is_one_object_and_a_tie_is_flagged():
    result = cd.fuse_objects(
        {name: [box(0, 0, 9, 9, said)] for name, said in {"a": "cat", "b": "dog", "c": "C at"}.items()}
    )
    assert kept(result, "class", "votes", "other_classes", "class_tied") == [["cat", 3, ("dog",), False]]
    assert [result.objects["agreement"][0], result.dispute] == pytest.approx([2 / 3] * 2)
    assert result.experts["reliability"].tolist() == [1, 0, 1]
    assert result.class_scores.loc[("b", "cat"), ["confused_with", "confused_share"]].tolist() == ["dog", 1]
    tied = cd.fuse_objects([[box(0, 0, 9, 9, name)] for name in ("dog", "cat")])
    assert kept(tied, "class", "class_tied") == [["cat", True]]


def test_boxes_that_overlap_heavily_stay_two():
    result = cd.fuse_objects([[box(10, 10, 50, 50), box(12, 12, 50, 50)]] * 3)
    assert kept(result, "x", "width", "votes", "form") == [[10, 50, 3, "box"], [12, 50, 3, "box"]]


@pytest.mark.parametrize("n_careful", [1, 2, 4])
def test_one_box_round_two_is_a_merger_and_does_not_pull_them(n_careful):
    two = [box(0, 0, 20, 20), box(22, 0, 20, 20)]
    result = cd.fuse_objects({"lumper": [box(0, 0, 42, 20)]} | dict.fromkeys(range(n_careful), two))
    assert kept(result, "x", "width", "merged_by") == [[0, 20, ("lumper",)], [22, 20, ("lumper",)]]
    assert result.experts["mergers"].tolist() == [1] + [0] * n_careful and not result.experts["extras"].any()


def test_two_boxes_in_one_are_a_split_but_a_missed_object_within_another_is_no_merger():
    whole = [box(0, 0, 42, 20)]
    result = cd.fuse_objects({"a": whole, "b": whole, "splitter": [box(0, 0, 20, 20), box(22, 0, 20, 20)]})
    assert kept(result, "width", "split_by") == [[42, ("splitter",)]] and result.experts["splits"].tolist() == [0, 0, 1]
    nested = [*whole, box(2, 2, 8, 8)]
    assert cd.fuse_objects([nested, nested, whole]).experts[["misses", "mergers"]].iloc[2].tolist() == [1, 0]


@pytest.mark.parametrize(("quorum", "n_kept"), [(None, 3), (1, 4), (3, 2), ("100%", 1)])
def test_the_quorum_counts_whole_objects(quorum, n_kept):
    drawn = [[box(30 * place, 0, 20, 20) for place in range(expert + 1)] for expert in range(4)]
    assert cd.fuse_objects(drawn, quorum=quorum).objects["kept"].sum() == n_kept


def test_attributes_are_voted_on_one_by_one():
    given = [
        {"iscrowd": 1, "attributes": {"age": "old"}},
        {"iscrowd": 1, "attributes": {"occluded": True}},
        {"attributes": {"age": "old"}},
    ]
    result = cd.fuse_objects([[box(0, 0, 9, 9, **each)] for each in given])
    assert kept(result, "attributes") == [[{"iscrowd": 1, "age": "old"}]] and result.annotations[0]["iscrowd"] == 1


def test_points_are_matched_within_the_radius_which_is_asked_for():
    points = [[box(x, 10, 0, 0), box(100 + 4 * x, 10, 0, 0)] for x in (0, 3)]
    assert kept(cd.fuse_objects(points, radius=3), "x", "votes") == [[1.5, 2], [100, 1], [112, 1]]
    with pytest.raises(cd.InputError, match="radius"):
        cd.fuse_objects(points)
    with pytest.warns(UserWarning, match=r"points with no radius \(4\)"):
        assert kept(cd.fuse_objects([[*each, box(0, 0, 9, 9)] for each in points]), "form") == [["box"]]


def test_rotated_boxes_give_one_whatever_corner_they_start_from():
    turned = [box(0, 20, 60, 20, attributes={"rotation": 28}), box(20, 0, 20, 60, attributes={"rotation": 122})]
    [found] = cd.fuse_objects([[each] for each in turned]).annotations
    assert found["attributes"]["rotation"] % 90 == pytest.approx(30) and found["area"] == pytest.approx(1200, rel=0.01)


def test_a_box_matches_an_outline_and_the_commoner_form_is_kept():
    diagonal = outline(shapely.Polygon([(0, 0), (3, 0), (50, 50), (47, 50)]))
    assert kept(cd.fuse_objects([[diagonal], [box(0, 0, 50, 50)]]), "votes", "form", "size") == [[2, "polygon", 150]]
    assert kept(cd.fuse_objects([[diagonal], *[[box(0, 0, 50, 50)]] * 2]), "votes", "form", "size") == [
        [3, "box", 2500]
    ]


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([0.01, 1, 3000]))
def test_an_outline_of_any_size_is_what_most_experts_cover(seed, scale):
    random = np.random.default_rng(seed)
    drawings = [blob(random, scale * random.uniform(50, 56, 2), 30 * scale) for _ in range(3)]
    majority = shapely.union_all([a.intersection(b) for a, b in combinations(drawings, 2)])
    shapes = cd.fuse_objects([[outline(each)] for each in drawings]).fused.shapes
    assert iou(as_geometry(shapes, 0), majority) > 0.97 and (scale > 1 or len(shapes.vertices) < 70)


def test_two_outlines_give_the_one_between_them():
    rings = [shapely.Point(50, 50).buffer(radius) for radius in (20, 30)]
    assert kept(cd.fuse_objects([[outline(each)] for each in rings]), "size")[0][0] == pytest.approx(
        np.pi * 25**2, rel=0.02
    )


def test_masks_give_the_pixels_that_most_cover_with_their_holes():
    masks = np.random.default_rng(0).random((3, 30, 40)) < 0.9
    masks[:, 10:20, 10:20] = False
    result = cd.fuse_objects([[{"segmentation": rle.encode(np.asfortranarray(mask))}] for mask in masks])
    assert np.array_equal(rle.decode(result.annotations[0]["segmentation"]), masks.sum(axis=0) > 1)
    assert np.array_equal(result.labels, masks.sum(axis=0) > 1)


@settings(max_examples=20)
@given(st.integers(0, 999))
def test_pairs_have_the_f1_of_the_best_assignment(seed):
    drawn = team(seed, jitter=4, side=120)
    result = cd.fuse_objects(drawn)
    for (first, second), agreement in result.pairs["agreement"].items():
        matches = np.array(
            [
                [a["category"] == b["category"] and iou(as_polygon(a), as_polygon(b)) >= 0.5 for b in drawn[second]]
                for a in drawn[first]
            ]
        )
        assert agreement == pytest.approx(
            2 * matches[linear_sum_assignment(matches, maximize=True)].sum() / sum(matches.shape)
        )
    assert result.dispute == pytest.approx(1 - result.pairs["agreement"].mean())


@pytest.mark.parametrize("n_sound", [2, 3, 200])
@pytest.mark.parametrize("bad", [[], [box(500 + 30 * at, 0, 20, 20) for at in range(30)], [box(0, 0, 900, 900, "all")]])
def test_a_lazy_or_wild_expert_is_last_and_costs_the_others_nothing(n_sound, bad):
    sound = [box(30 * at, 0, 20, 20) for at in range(5)]
    result = cd.fuse_objects({"bad": bad} | dict.fromkeys(range(n_sound), sound))
    assert result.experts["reliability"].tolist() == [0] + [1] * n_sound and result.objects["kept"].sum() == 5


def test_nothing_one_expert_and_pure_noise():
    empty, random = cd.fuse_objects([[], []]), np.random.default_rng(0)
    assert empty.objects.empty and empty.class_scores.empty and empty.dispute == 0 and not empty.labels.any()
    alone = cd.fuse_objects([[box(0, 0, 5, 5)]])
    assert kept(alone, "votes") == [[1]] and np.isnan([alone.dispute, alone.experts["reliability"][0]]).all()
    noise = cd.fuse_objects([[box(*random.uniform(0, 900, 2), 20, 20) for _ in range(40)] for _ in range(5)])
    assert not noise.objects["kept"].any() and noise.dispute > 0.95


def test_heaps_of_shapes_are_refused(monkeypatch):
    monkeypatch.setattr(overlaps, "MAX_PAIRS", 1000)
    with pytest.raises(cd.InputError, match="heaps"):
        cd.fuse_objects([[box(0, 0, 9, 9)] * 500] * 2)


@pytest.mark.parametrize(
    ("drawn", "cause"),
    [
        ("all.json", "fuse_corpus"),
        ([box(0, 0, 1, 1)], "a list of annotations"),
        ([[{"segmentation": np.ones((side, 5), bool)}] for side in (4, 5)], "different widths"),
        ([[box(0, 0, 1, 1, image_id=image) for image in (1, 2)]], "several image_ids"),
        ({}, "1 to 1,000 experts"),
        ({"ann": [{"category": "cat"}]}, "'ann'.*no bbox"),
        ({"ann": [{"bbox": [1, 2, 3]}]}, "no bbox"),
        ({"ann": [box(0, 0, 1e30, 1)]}, "nowhere near"),
        ({"ann": [box(0, None, 1, 1)]}, "not numbers"),
        ({"ann": [{"segmentation": [[1, 2, 3]]}]}, "an x and a y"),
        ({"ann": [{"segmentation": {"size": [9, 9], "counts": [5]}}]}, "don't cover"),
    ],
)
def test_bad_input_is_refused_with_the_cause(drawn, cause):
    with pytest.raises(cd.InputError, match=cause):
        cd.fuse_objects(drawn)


THREE, ROUND_THREE = [box(30 * at, 0, 20, 20) for at in range(3)], [box(0, 0, 80, 20)]


@pytest.mark.parametrize(("n_fine", "n_coarse"), [(1, 1), (2, 2), (3, 2), (2, 3), (1, 4)])
def test_the_larger_camp_decides_between_a_whole_and_its_parts(n_fine, n_coarse):
    result = cd.fuse_objects([THREE] * n_fine + [ROUND_THREE] * n_coarse)
    are_parts = n_fine >= n_coarse
    assert kept(result, "width") == ([[20]] * 3 if are_parts else [[80]])
    blamed = [0] * n_fine + [1] * n_coarse if are_parts else [1] * n_fine + [0] * n_coarse
    assert result.experts["mergers" if are_parts else "splits"].tolist() == blamed
    assert n_fine == n_coarse or (result.experts["reliability"] == 1).tolist() == [not each for each in blamed]


def test_a_lazy_box_or_an_outline_that_passes_by_is_no_vote():
    two = [box(20, 20, 10, 10), box(60, 20, 10, 10)]
    assert not cd.fuse_objects([two, two, [], [], [box(0, 0, 1000, 1000)]]).objects["kept"].any()
    two = [outline(as_polygon(each)) for each in two]
    corner = outline(shapely.Polygon([(15, 10), (75, 10), (75, 35), (72, 35), (72, 13), (15, 13)]))
    assert not cd.fuse_objects([two, two, [corner]], quorum=3).objects["kept"].any()


def test_two_experts_who_invent_the_same_objects_cost_the_other_three_nothing():
    result = cd.fuse_objects([THREE] * 3 + [[*THREE, box(0, 100, 20, 20)]] * 2)
    assert (result.experts["reliability"] == 1).tolist() == [True] * 3 + [False] * 2


def test_thin_and_distant_parts_of_a_large_object_survive():
    masks = np.zeros((3, 400, 1500), bool)
    masks[:, 100, :1400] = True
    for number, mask in enumerate(masks):
        mask[: 300 + number, :300] = True
    assert kept(cd.fuse_objects([[{"segmentation": mask}] for mask in masks]), "width", "size") == [
        [1400, 301 * 300 + 1100]
    ]
    far = outline(shapely.box(9000, 9000, 9003, 9003))["segmentation"]
    drawn = [[{"segmentation": outline(shapely.box(0, 0, 600 + n, 600))["segmentation"] + far}] for n in range(3)]
    assert kept(cd.fuse_objects(drawn), "width") == [[9003]]


def test_numpys_values_and_the_class_0_are_taken_as_they_are():
    triangle = np.array([[0, 0], [30, 0], [0, 30]])
    drawn = [
        [{"segmentation": given, "category": name, "attributes": {"old": flag}}]
        for given, name, flag in (
            (triangle, 0, np.True_),
            (triangle.reshape(1, 6), np.int64(0), True),
            (triangle.tolist(), 1, np.False_),
        )
    ]
    assert kept(cd.fuse_objects(drawn), "class", "size", "attributes", "other_classes") == [
        [0, 450, {"old": True}, (1,)]
    ]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_a_mask_of_any_type_is_a_mask(dtype):
    mask = np.zeros((20, 21), dtype)
    mask[5:15, 4:12] = 1
    objects = cd.fuse_objects([[{"segmentation": mask}]] * 3).objects
    assert objects[["x", "y", "width", "height"]].to_numpy().tolist() == [[4, 5, 8, 10]]


def test_a_keypoint_that_was_not_placed_leaves_the_box():
    objects = cd.fuse_objects([[{"bbox": [10, 10, 40, 30], "keypoints": [0, 0, 0]}]] * 3).objects
    assert objects[["form", "width"]].to_numpy().tolist() == [["box", 40]]
