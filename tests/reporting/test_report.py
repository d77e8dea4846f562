import re
import shutil

import matplotlib
import numpy as np
import pandas as pd
import pytest
from drawn import box, write_coco
from helpers import cells, disc, full_coassociation, invoke, noisy_members, save, save_masks, write_corpus

import consensus_dask as cd
from consensus_dask.objects.pictures import VOTED_OUT_RGB
from consensus_dask.plotting.views import choose_view

matplotlib.use("agg")
TRICK = "<img src=x onerror=alert(1)>$a_$&名"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser, tmp_path):
    """Reports on out.zarr and loads the page, which must ask for nothing else and log nothing."""
    page, events = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: events.append(message))
    page.on("request", lambda request: request.url.endswith("page.html") or events.append(request))

    def load(*options):
        assert invoke("report", tmp_path / "out.zarr", tmp_path / "page.html", *options).exit_code == 0
        page.goto((tmp_path / "page.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield load
    page.close()
    assert not events


def column(page, table, place=1):
    return page.locator(f"#{table} td:nth-child({place})").all_inner_texts()


def test_objects_are_drawn_on_their_photograph_with_those_voted_out(tmp_path, opened):
    drawn = {name: [box(20, 20, 60, 60, TRICK)] for name in ("ann", "bob", "cem")}
    drawn["cem"] = [box(20, 20, 60, 60, "dog"), box(120, 120, 50, 50, "dog")]
    source = write_coco(tmp_path / "all.json", {f"p{n}.png": drawn for n in range(3)})
    save(tmp_path / "photos/p0.png", np.tile(np.arange(200, dtype=np.uint8), (200, 1)))
    results, page = cd.fuse_corpus(source, tmp_path / "out.zarr", images=tmp_path / "photos"), opened()
    assert column(page, "suspects", 2)[0] == "cem" and TRICK in column(page, "classes")
    assert f"gives class dog to 100% of class {TRICK}" in column(page, "habits", 2)[0]
    assert page.locator("article").count() == 3 and "left out" not in page.content()
    consensus = results["p0"].plot().axes[0].images[0].get_array()
    assert (consensus[336, 336:476] == VOTED_OUT_RGB).all(axis=1).mean() == pytest.approx(0.6, abs=0.15)


@pytest.mark.filterwarnings("ignore:.*failed")
def test_a_corpus_page_sorts_and_keeps_names_as_text(tmp_path, opened):
    pattern = write_corpus(tmp_path / "in")
    (tmp_path / "in/hasty").rename(tmp_path / "in" / TRICK)
    (tmp_path / f"in/steady/{TRICK}.png").write_text("cut")
    results, page = cd.fuse_corpus(pattern, tmp_path / "out.zarr"), opened()
    by_fineness = results.experts.sort_values("fineness").index.tolist()
    for expected in (by_fineness, by_fineness[::-1]):
        page.locator("#experts").get_by_text("fineness").click()
        assert column(page, "experts") == expected
    assert column(page, "failures") == [TRICK] and column(page, "review") == results.images.index.tolist()
    card = page.locator("article").first
    assert card.locator(".layers i:visible").count() == 5
    card.get_by_role("button", name="careful").hover()
    assert card.locator(".layers i:visible").count() == 1


def test_a_clustering_page_sorts_numbers_as_numbers(tmp_path, opened):
    table = pd.DataFrame(
        noisy_members(np.repeat([0, 1, 2], [1_200, 90, 300]), noise=0), [f"c{n}" for n in range(1_590)]
    )
    table.add_prefix(TRICK).to_csv(tmp_path / "table.csv")
    invoke("combine", tmp_path / "table.csv", tmp_path / "out.zarr")
    page = opened()
    page.locator("#clusters").get_by_text("size").click()
    assert column(page, "clusters", 2) == ["90", "300", "1,200"] and column(page, "clusters", 4) == [
        "c1200",
        "c1290",
        "c0",
    ]
    assert column(page, "members")[0] == f"{TRICK}0" and page.locator("img").count() == 8


def test_photographs_are_optional_and_so_are_the_inputs(tmp_path, opened):
    pattern = write_corpus(tmp_path / "in")
    save(tmp_path / "photos/0.jpg", cells()[0], "RGB")
    save(tmp_path / "photos/1.jpg", np.zeros((3, 3), np.uint8))
    invoke("fuse", pattern, tmp_path / "out.zarr")
    plain = set(re.findall('data:[^"]+', opened().content()))
    assert (
        "3 already finished" in invoke("fuse", pattern, tmp_path / "out.zarr", "--images", tmp_path / "photos").output
    )
    (tmp_path / "in/hasty/2.png").unlink()
    page = opened()
    assert len(set(re.findall('data:[^"]+', page.content())) - plain) == 2 and page.locator("article").count() == 3
    assert "photograph is left out" in page.content() and "outlines are left out" in page.content()


@pytest.mark.parametrize("content", [b"cut", None])
def test_a_page_with_nothing_to_compare(tmp_path, opened, content):
    save(tmp_path / "in/a/x.png", np.zeros((1, 9), np.uint8))
    content and (tmp_path / "in/a/x.png").write_bytes(content)
    invoke("fuse", tmp_path / "in/{expert}/{image}.png", tmp_path / "out.zarr", "--kind", "classes")
    assert ("Failures" if content else "Images with one expert") in opened().content()


def test_only_a_report_is_replaced_unasked(tmp_path):
    cd.fuse_corpus(write_corpus(tmp_path / "in", 1), tmp_path / "out.zarr")
    (page := tmp_path / "page.html").write_text("mine")
    assert "--overwrite" in invoke("report", tmp_path / "out.zarr", page).output and page.read_text() == "mine"
    assert [invoke("report", tmp_path / "out.zarr", page, *more).exit_code for more in (["--overwrite"], [])] == [0, 0]


def test_the_view_finds_the_dispute():
    labels, confidence = np.zeros((60, 70, 9), int), np.ones((60, 70, 9))
    labels[40:50, 10:20], confidence[40:43, 10:20, 6] = 1, 0.5
    assert choose_view(labels, confidence, (0, None), (1, 1, 1)).window[2] == 6
    assert choose_view(labels, confidence, (0, None), (5, 1, 1)).window[0] == 40
    labels, confidence = np.ones((3_000, 2_000), np.uint8), np.ones((3_000, 2_000), np.float32)
    confidence[2_900:2_950, 100:150] = 0.5
    assert choose_view(labels, confidence, (0, None), (1, 1)).extract(confidence).min() == 0.5


def test_the_heat_map_is_the_ordered_coassociation():
    members = noisy_members(np.arange(60) % 3).astype(float)
    members[::7, ::3], members[::5, 1] = np.nan, -1
    matrix, labels = cd.combine(members).heat_map()
    assert np.count_nonzero(np.diff(labels)) == 2 and np.array_equal(matrix, matrix.T)
    assert np.sort(matrix.sum(axis=0)) == pytest.approx(np.sort(full_coassociation(members).sum(axis=0)), rel=1e-5)


def test_results_plot_themselves(tmp_path):
    fusion, corpus = cd.fuse(cells()), cd.fuse_corpus(write_corpus(tmp_path / "in"), tmp_path / "out.zarr")
    titles = [axes.get_title() for axes in fusion.plot(cells(), cells()[0]).axes]
    assert titles[:3] == ["experts", "consensus", "confidence"] and "splitter" in repr(corpus)
    assert {text.get_text() for text in corpus.plot().axes[0].texts} == set(corpus.experts.index)
    for result in (cd.fuse([[1, 1, 0]]), corpus["0"], cd.combine([[0, 0]]), cd.combine([[np.nan, -1]] * 2 + [[2, 2]])):
        result.plot().savefig(tmp_path / "figure.png")


def test_the_page_leads_with_the_suspect_and_names_each_habit(tmp_path, opened):
    def draw(grows=0, sees_small=True, classes=(1, 2)):
        large = disc(14 + grows, (30, 30)) * classes[0] + disc(14 + grows, (70, 70)) * classes[1]
        return large + disc(2, (10, 90)) * sees_small

    habits = {"large": draw(grows=2), "blind": draw(sees_small=False), "confused": draw(classes=(1, 1))}
    corpus = {f"i{n}": dict.fromkeys("abcd", draw()) | habits for n in range(6)}
    corpus["i4"]["b"] = np.fliplr(draw())
    cd.fuse_corpus(save_masks(tmp_path / "in", corpus), tmp_path / "out.zarr", kind="classes")
    page = opened("--top", 1)
    assert page.locator("h2").first.inner_text() == "Masks to look at first"
    assert "i4 look at b" in " ".join(page.locator("article h3").inner_text().split())
    said = dict(zip(column(page, "habits"), column(page, "habits", 2), strict=True))
    assert "% larger" in said["large"] and "mostly small ones" in said["blind"] and "a" not in said
    assert "class 1 to 100% of class 2" in said["confused"] and column(page, "classes") == ["2", "1"]
    assert "Less reliable than the middle expert" in page.locator("#standings").inner_text()


def test_a_nodule_that_no_two_readers_drew_alike_is_shown_where_it_is(data):
    import nibabel

    readings = [nibabel.load(path) for path in sorted((data / "nodules/nodules/LIDC-IDRI-0060_n3").iterdir())]
    spacing = readings[0].header.get_zooms()
    result = cd.fuse([np.asarray(each.dataobj) for each in readings], spacing=spacing)
    window = choose_view(result.labels, result.confidence, (0, None), spacing).window
    assert result.labels[window].sum() > result.labels.sum(axis=(0, 1)).max() / 2
