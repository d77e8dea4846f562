"""Overlaps, areas and pixels, against Shapely, pycocotools and brute force."""

from itertools import combinations

import numpy as np
import pytest
import shapely
from drawn import as_geometry, blob, iou, readings_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as rle

from consensus_dask.objects.builder import ShapeBuilder
from consensus_dask.objects.geometry.edges import areas_of
from consensus_dask.objects.geometry.overlaps import find_overlaps, touching_bounds
from consensus_dask.objects.geometry.pixels import decode_run_lengths, paint, run_lengths_of, trace_mask
from consensus_dask.objects.geometry.polygons import Fill, as_one_ring
from consensus_dask.objects.geometry.shapes import Form
from consensus_dask.objects.geometry.sorting import sorted_by

masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=7))
scribbles = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=3, max_size=9)


@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(-2, 2)), max_size=40))
def test_the_compiled_sort_is_pythons(rows):
    keys, then_by = np.array(rows, np.int64).reshape(-1, 2).T.copy()
    assert sorted_by(keys, then_by).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@given(st.integers(0, 999), st.integers(0, 150), st.integers(1, 4))
def test_the_tree_finds_the_pairs_that_brute_force_does(seed, n_boxes, n_layers):
    random = np.random.default_rng(seed)
    corner = random.integers(0, 40, (n_boxes, 2))
    bounds = np.hstack([corner, corner + random.geometric(0.2, (n_boxes, 2))]).astype(float)
    layer, owner = random.integers(n_layers, size=n_boxes), random.integers(3, size=n_boxes)
    expected = [
        (a, b)
        for a, b in combinations(range(n_boxes), 2)
        if layer[a] == layer[b] and owner[a] != owner[b]
        if (bounds[a, :2] < bounds[b, 2:]).all() and (bounds[b, :2] < bounds[a, 2:]).all()
    ]
    assert sorted(map(tuple, np.sort(np.column_stack(touching_bounds(bounds, layer, owner))).tolist())) == expected


@given(st.integers(0, 999), st.sampled_from([0, 150_000]))
def test_the_iou_of_outlines_with_holes_is_shapelys(seed, offset):
    random = np.random.default_rng(seed)
    centres = offset + random.uniform(0, 15, (2, 2))
    both = [blob(random, centre, 20, 50).difference(blob(random, centre, 6)) for centre in centres]

    def enter(builder):
        for number, polygon in enumerate(both):
            builder.rings(builder.tag(number, "a"), [ring.coords for ring in shapely.get_rings(polygon)])

    readings = readings_of(enter, 2)
    assert areas_of(readings.shapes.outlines) == pytest.approx([each.area for each in both])
    assert find_overlaps(readings, None).iou == pytest.approx([iou(*both)], abs=1e-7)


@given(masks, st.data())
def test_masks_keep_their_pixels_and_have_the_iou_of_those(mask, data):
    other = data.draw(arrays(bool, mask.shape))

    def enter(builder):
        for number, each in enumerate((mask, other)):
            builder.rings(builder.tag(number, "a"), trace_mask(each), form=Form.MASK)

    readings, size = readings_of(enter, 2), mask.shape[::-1]
    assert find_overlaps(readings, None).iou.sum() == pytest.approx((mask & other).sum() / max((mask | other).sum(), 1))
    if mask.any():
        assert np.array_equal(paint(readings.shapes.take(np.array([0])), [1], size), mask)
        lengths = decode_run_lengths(rle.encode(np.asfortranarray(mask))["counts"])
        assert np.array_equal(run_lengths_of(readings.shapes.rings_of(0), size), lengths)


@given(scribbles, st.sampled_from([Fill.EVEN_ODD, Fill.NONZERO]))
def test_an_outline_that_crosses_itself_covers_what_its_rule_says(vertices, fill):
    shapes = readings_of(lambda builder: builder.rings(builder.tag(0, "a"), [vertices], fill), 1).shapes
    points = np.random.default_rng(0).uniform(0, 9, (200, 2))
    ring = np.array(vertices) @ [1, 1j] - (points @ [1, 1j])[:, None]
    turns = np.rint(np.angle(np.roll(ring, -1, axis=1) / ring).sum(axis=1) / (2 * np.pi))
    is_inside = shapely.contains_xy(as_geometry(shapes, 0), points) if shapes.count else np.zeros(200, bool)
    assert np.array_equal(is_inside, turns != 0 if fill is Fill.NONZERO else turns % 2 == 1)
    assert not shapes.count or areas_of(shapes.outlines)[0] == pytest.approx(as_geometry(shapes, 0).area)


@pytest.mark.parametrize("fill", [Fill.EVEN_ODD, Fill.NONZERO])
def test_rings_that_were_bridged_into_one_come_back(fill):
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])
    bridged = as_one_ring([10 * square, (2 * square + 4)[::-1], 3 * square + 20])
    shapes = readings_of(lambda builder: builder.rings(builder.tag(0, "a"), [bridged], fill), 1).shapes
    assert areas_of(shapes.outlines).tolist() == [100 - 4 + 9] and len(shapes.rings_of(0)) == 3


def test_shapes_are_clipped_to_their_image_and_the_rest_is_counted():
    builder = ShapeBuilder()
    tag = builder.tag(0, "a")
    builder.rings(tag, [[-10, 0, 10, 0, 10, 10, -10, 10]])
    builder.box(tag, 25, 15, 15, 5)
    builder.box(tag, 30, 30, 40, 40)
    builder.box(tag, 1, 1, 1, 9)
    builder.rings(tag, [[0, 0, 1, 1, 2, 2]])
    builder.box(builder.tag(1, "a"), 0, 0, 1e6, 1)
    builder.rings(builder.tag(2, "a"), [[0, 0, np.nan, 1, 2, 3]])
    built = builder.finish(np.full((3, 2), 20.0))
    assert built.shapes.bounds.tolist() == [[0, 0, 10, 10], [15, 5, 20, 15]] and set(built.problems) == {1, 2}
    assert built.left_out == {(0, "shapes outside their image"): 1, (0, "shapes with no area"): 2}
