"""Every public set goes through the commands as it lies."""

import pytest
from helpers import invoke

import consensus_dask as cd


@pytest.mark.parametrize(
    ("source", "options", "kind", "images"),
    [
        ("bsds/tuning", "", "segments", 200),
        ("neurons/{expert}/{image}.tif", "", "segments", 5),
        ("coco/lvis_twice.json", "--kind segments", "segments", 200),
        ("coco/lvis_twice.json", "", "objects", 200),
        ("boxes/things/annotations.json", "", "objects", 200),
        ("nuclei/*/labels/{expert}/{image}.png", "--exclude est_GT", "classes", 41),
        ("nodules/nodules/{image}/{expert}.nii.gz", "--slots", "classes", 148),
        ("nodules/split_merge_cases/{image}/{expert}.nii.gz", "--slots --kind segments", "segments", 1),
        ("lesions/seg_{expert}.nii.gz", "", "classes", 1),
        ("tumour/{image}/{expert}.nii.gz", "", "classes", 1),
        ("fibroblasts/ExpertsAnnotations/{expert}/{image}.png", "--background 255", "classes", 47),
        ("fibroblasts/CrowdsourcedAnnotations/{expert}/{image}.png", "--background 255 --slots", "classes", 47),
    ],
)
def test_masks(data, tmp_path, source, options, kind, images):
    out = tmp_path / "out.zarr"
    assert invoke("fuse", data / source, out, *options.split()).exit_code == 0
    results = cd.open_results(out)
    assert (results.options["kind"], len(results)) == (kind, images) and results.experts["reliability"].median() > 0.4
    assert f" {images} {'image' if kind == 'objects' else 'mask'}" in invoke("export", out, tmp_path / "fused").stdout
    invoke("report", out, tmp_path / "page.html", "--top", 1)
    page = (tmp_path / "page.html").read_text()
    assert page.count("<article>") == 1 and "left out" not in page


@pytest.mark.parametrize("name", ["Caltech20", "FCT", "IS", "LR", "MF", "MNIST", "PD", "Texture", "USPS", "VS"])
def test_pools(data, tmp_path, name):
    assert "Found 7 clusters" in invoke("combine", data / f"pools/{name}.mat", tmp_path / "out.zarr", "-k", 7).stdout


@pytest.mark.parametrize(("name", "k", "items"), [("PenDigits", 10, 10_992), ("Letters", 26, 20_000)])
def test_features(data, tmp_path, name, k, items):
    invoke("cluster", data / f"features/{name}.mat", tmp_path / "out.zarr", "-k", k, "--members", 6)
    sizes = cd.open_results(tmp_path / "out.zarr").clusters["size"]
    assert (len(sizes), sizes.sum()) == (k, items)
