from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from helpers import cells, contents, stacks
from hypothesis import given, settings
from hypothesis import strategies as st
from ome_zarr_models.v05.image_label import ImageLabel

import consensus_dask as cd
from consensus_dask.store.progress import Progress


def assert_same(tiled, whole):
    labels, confidence = dask.compute(tiled.labels, tiled.confidence)
    assert labels.dtype == whole.labels.dtype and np.array_equal(labels, whole.labels)
    assert np.array_equal(confidence, whole.confidence) and tiled.experts.equals(whole.experts)


@settings(max_examples=60)
@given(stacks(), st.sampled_from(["median", "fbes", "amus", "staple", "vote"]), st.sampled_from([None, 3]), st.data())
def test_any_tiling_gives_the_result_in_memory(masks, method, ignore, data):
    chunks = [data.draw(st.integers(size // 4 + 1, size)) for size in masks.shape[1:]]
    with dask.config.set(scheduler="synchronous"):
        tiled = cd.fuse(da.from_array(masks, (1, *chunks)), method=method, ignore=ignore)
        assert_same(tiled, cd.fuse(masks, method=method, ignore=ignore))


@pytest.mark.parametrize("chunks", [(64, 64), (37, 192), ((1, 100, 91), (150, 42))])
def test_no_seam_shows_on_a_cluster(client, chunks):
    masks, superpixels = cells(), np.add.outer(np.arange(192) // 5 * 99, np.arange(192) // 5)
    lazy = [da.from_array(masks[0], chunks), da.from_array(masks[1], 50), *masks[2:]]
    assert_same(cd.fuse(lazy), cd.fuse(masks))
    assert_same(cd.fuse(lazy, superpixels=superpixels), cd.fuse(masks, superpixels=superpixels))


def test_a_zarr_stack_stays_lazy(tmp_path):
    result = cd.fuse(zarr.create_array(tmp_path, data=np.array(cells()), chunks=(1, 50, 50)))
    assert isinstance(result.labels, da.Array)
    assert_same(result, cd.fuse(cells()))


@pytest.mark.parametrize("led_by_a_worker", [False, True])
def test_a_huge_image_goes_from_zarr_to_a_pyramid_in_tiles(client, tmp_path, monkeypatch, led_by_a_worker):
    from distributed import get_task_stream

    monkeypatch.setattr("consensus_dask.execution.images.workers_are_elsewhere", lambda: led_by_a_worker)
    if led_by_a_worker:
        monkeypatch.setattr("consensus_dask.execution.tiles.stitch_tiles", lambda *_: pytest.fail("stitched here"))

    masks = [np.kron(mask, np.ones((32, 30), np.uint8))[:-5] for mask in cells()[:3]]
    for index, mask in enumerate(masks):
        zarr.create_array(tmp_path / f"slide/{index}.zarr", data=mask[None, None], chunks=(1, 1, 700, 900))
    with get_task_stream() as stream:
        results = cd.fuse_corpus(tmp_path / "slide/{expert}.zarr", tmp_path / "out.zarr")
    assert sum("find_tile_cells" in str(task["key"]) for task in stream.data) > 4
    whole = cd.fuse(masks)
    assert isinstance(results["slide"].labels, da.Array)
    assert_same(replace(results["slide"], experts=whole.experts), whole)
    group = zarr.open_group(tmp_path / "out.zarr/images/slide", mode="r")
    assert len(ImageLabel.from_zarr(group).ome_attributes.multiscales[0].datasets) == 4
    assert np.array_equal(group["3"][...], whole.labels[::8, ::8])


@pytest.mark.parametrize("kind", ["segments", "classes"])
def test_a_stopped_huge_image_repeats_no_finished_tile(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("consensus_dask.io.masks.zarr.MAX_UNTILED_PIXELS", 100)
    monkeypatch.setattr("consensus_dask.execution.tiles.TILE_PIXELS", 64**2)
    for index, mask in enumerate(cells()[:4]):  # with an even number, classes have ties, which take another pass
        zarr.create_array(
            tmp_path / f"slide/{index}.zarr", data=mask if kind == "segments" else mask > 0, chunks=(64, 64)
        )
    note, noted, limit = Progress.note, [], None

    def note_until_stopped(progress, task, *rest):
        if len(noted) == limit:
            raise KeyboardInterrupt
        noted.append((progress.notes.rpartition("/")[2], task))
        note(progress, task, *rest)

    def fuse(name):
        with dask.config.set(scheduler="synchronous"):
            return cd.fuse_corpus(tmp_path / "slide/{expert}.zarr", tmp_path / name, kind=kind)

    monkeypatch.setattr(Progress, "note", note_until_stopped)
    fuse("whole.zarr")
    tasks = sorted(noted)
    noted.clear()
    for limit in range(5, len(tasks), 7):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            fuse("stopped.zarr")
    limit = None
    fuse("stopped.zarr")
    assert len(tasks) >= 27 and sorted(noted) == tasks
    assert contents(tmp_path / "stopped.zarr") == contents(tmp_path / "whole.zarr")


def test_a_stored_chunk_larger_than_a_tile_is_read_once_a_pass(monkeypatch):
    monkeypatch.setattr("consensus_dask.execution.tiles.TILE_PIXELS", 64**2)
    reads = []

    class CountingStore(zarr.storage.MemoryStore):
        async def get(self, key, *arguments, **options):
            reads.append(key)
            return await super().get(key, *arguments, **options)

    masks = cells()[:3]
    stored = [zarr.create_array(CountingStore(), data=mask, chunks=mask.shape) for mask in masks]
    labels = cd.fuse(stored, kind="segments").labels
    assert labels.npartitions == 9 and np.array_equal(labels.compute(), cd.fuse(masks).labels)
    assert reads.count("c/0/0") == 2 * len(masks)
