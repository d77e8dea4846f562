import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import contents, invoke, save, scaled, write_corpus
from PIL import Image

import consensus_dask as cd
from consensus_dask.io.masks import read_mask_file

CLASSES = scaled(np.uint8([[0, 1, 1], [2, 0, 3]]))
AFFINE = np.array([[0, -0.5, 0, 10], [0.7, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])


def exported(folder, suffix, *options, **fusing):
    """Fuse in/a.SUFFIX alone, and export it."""
    cd.fuse_corpus(folder / f"in/{{expert}}{suffix}", folder / "out.zarr", **{"kind": "classes"} | fusing)
    return invoke("export", folder / "out.zarr", folder / "dest", *options)


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    (tmp_path / "in").mkdir()


def test_a_palette_is_kept(tmp_path):
    image = Image.fromarray(CLASSES)
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    image.save(tmp_path / "in/a.png", transparency=0)
    exported(tmp_path, ".png")
    written, given = (Image.open(tmp_path / name) for name in ("dest/masks/in.png", "in/a.png"))
    assert np.array_equal(written, CLASSES) and np.array_equal(written.convert("RGBA"), given.convert("RGBA"))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("colours", [[[0, 0, 0], [9, 9, 9], [255, 0, 1], [0, 7, 0]], [[0] * 4, *[[0, 0, 0, 255]] * 3]])
def test_colours_come_back_as_colours(suffix, colours, tmp_path):
    save(tmp_path / f"in/a{suffix}", pixels := np.uint8(colours)[CLASSES])
    exported(tmp_path, suffix)
    assert np.array_equal(Image.open(tmp_path / f"dest/masks/in{suffix}"), pixels)


def test_a_stack_keeps_its_spacing(tmp_path):
    stack, spacing = np.stack([CLASSES] * 3).astype(np.uint16), {"spacing": 2.5, "unit": "um"}
    tifffile.imwrite(tmp_path / "in/a.tif", stack, imagej=True, resolution=(4, 4), metadata=spacing | {"axes": "ZYX"})
    exported(tmp_path, ".tif")
    with tifffile.TiffFile(tmp_path / "dest/masks/in.tif") as tiff:
        assert np.array_equal(tiff.asarray(), stack) and tiff.pages.first.dtype == np.uint16
        assert spacing.items() <= tiff.imagej_metadata.items() and tiff.pages.first.resolution == (4, 4)


@pytest.mark.parametrize("chosen", [None, "nii", "nrrd", "mha", "tif", "npy", "zarr"])
def test_a_volume_keeps_its_voxels_and_where_the_format_can_its_affine(chosen, tmp_path):
    if chosen in ("nrrd", "mha"):
        pytest.importorskip("SimpleITK", reason="the extra 'itk' is not installed")
    voxels = np.dstack([CLASSES, 0 * CLASSES, CLASSES]).astype(np.int16) * 1_000
    nibabel.save(nibabel.Nifti1Image(voxels, AFFINE), tmp_path / "in/a.nii.gz")
    exported(tmp_path, ".nii.gz", *["--format", chosen] * bool(chosen))
    [(array, (affine, *_), *_)] = read_mask_file(f"{tmp_path}/dest/masks/in.{chosen or 'nii.gz'}")
    assert np.array_equal(array, voxels) and (chosen in ("tif", "npy", "zarr") or np.allclose(affine, AFFINE))


@pytest.mark.parametrize(("chosen", "largest"), [("png", 300), ("mat", 300), ("tif", 70_000), ("png", 70_000)])
def test_the_type_is_widened_or_the_mask_refused(chosen, largest, tmp_path):
    np.save(tmp_path / "in/a.npy", labels := np.where(CLASSES == 3, largest, CLASSES.astype(int)))
    done = exported(tmp_path, ".npy", "--format", chosen)
    if (chosen, largest) == ("png", 70_000):
        assert done.exit_code == 1 and "don't fit in .png" in done.output and not (tmp_path / "dest/masks").exists()
    else:
        assert np.array_equal(read_mask_file(f"{tmp_path}/dest/masks/in.{chosen}")[0].array, labels)


def test_a_corpus_gives_masks_and_tables_and_replaces_nothing_unasked(tmp_path):
    results, dest = cd.fuse_corpus(write_corpus(tmp_path / "in"), tmp_path / "out.zarr"), tmp_path / "dest"
    assert "3 masks, experts.csv, review.csv" in invoke("export", tmp_path / "out.zarr", dest).output
    assert np.array_equal(Image.open(dest / "masks/2.png"), results["2"].labels)
    assert pd.read_csv(dest / "experts.csv", index_col=0).to_numpy() == pytest.approx(results.experts.to_numpy())
    assert pd.read_csv(dest / "review.csv", dtype=str)["image"].tolist() == list(results.images.index)
    (dest / "masks/1.png").write_text("mine")
    before = contents(dest)
    assert "--overwrite" in invoke("export", tmp_path / "out.zarr", dest).output and contents(dest) == before
    (dest / "masks/1.png").unlink()
    assert invoke("export", tmp_path / "out.zarr", dest, "--overwrite").exit_code == 0
    assert np.array_equal(Image.open(dest / "masks/1.png"), results["1"].labels)
    (tmp_path / "in/masks").symlink_to("hasty")
    assert "is an input" in invoke("export", tmp_path / "out.zarr", tmp_path / "in", "--overwrite").output
    assert "in the store" in invoke("export", tmp_path / "out.zarr", tmp_path / "out.zarr/x").output


def test_names_stay_text_in_paths_and_sheets(tmp_path):
    save(tmp_path / "in/a.png", CLASSES)
    (tmp_path / "list.csv").write_text("image,expert,path\n../../up,=1+1,in/a.png\n/a (1),-1,in/a.png\n")
    cd.fuse_corpus(tmp_path / "list.csv", tmp_path / "out.zarr")
    invoke("export", tmp_path / "out.zarr", tmp_path / "dest")
    assert set(contents(tmp_path / "dest/masks")) == {"%2e%2e/%2e%2e/up.png", "%2fa (1).png"}
    assert pd.read_csv(tmp_path / "dest/experts.csv", dtype=str)["expert"].tolist() == ["-1", "'=1+1"]


def test_a_clustering_gives_its_labels_with_their_ids(tmp_path):
    (tmp_path / "a.csv").write_text("id,a,b\n007,1,1\n@q,1,1\nr,2,2\n")
    invoke("combine", tmp_path / "a.csv", tmp_path / "out.zarr")
    invoke("export", tmp_path / "out.zarr", tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == (
        "id,label,confidence,second_best,margin\n007,0,1.0,-1,1.0\n'@q,0,1.0,-1,1.0\nr,1,1.0,-1,1.0\n"
    )
    invoke("export", tmp_path / "out.zarr", tmp_path / "dest", "--tables", "parquet")
    assert pd.read_parquet(tmp_path / "dest/labels.parquet")["id"].tolist() == ["007", "@q", "r"]
    assert pd.read_parquet(tmp_path / "dest/clusters.parquet")["pivot"].tolist() == ["007", "r"]
    assert "is an input" in invoke("export", tmp_path / "out.zarr", tmp_path / "a.csv", "--overwrite").output


@pytest.mark.parametrize(
    "written",
    [
        {"imagej": True, "resolution": (4, 4), "metadata": {"axes": "ZYX", "spacing": 2.5, "unit": "um"}},
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2.5}},
    ],
)
def test_a_pixels_size_and_palette_go_from_tiff_to_tiff_and_to_ome_zarr_and_on(tmp_path, written):
    stack, palette = np.stack([CLASSES] * 5), np.random.default_rng(0).integers(2**16, size=(3, 256), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "in/a.tif", stack, photometric="palette", colormap=palette, **written)
    exported(tmp_path, ".tif")
    with tifffile.TiffFile(tmp_path / "dest/masks/in.tif") as tiff:
        assert np.array_equal(tiff.pages.first.colormap, palette)
    invoke("export", tmp_path / "out.zarr", tmp_path / "dest", "--format", "ome.zarr", "--overwrite")
    (tmp_path / "dest/masks/in.ome.zarr").rename(tmp_path / "in/a.zarr")
    cd.fuse_corpus(tmp_path / "in/{expert}.zarr", tmp_path / "again.zarr")
    invoke("export", tmp_path / "again.zarr", tmp_path / "dest", "--overwrite")
    for name in ("in.tif", "in.zarr"):
        [(array, grid, *_)] = read_mask_file(f"{tmp_path}/dest/masks/{name}")
        assert np.array_equal(array, stack) and [axis[:2] for axis in grid.axes] == [
            (s, "micrometer") for s in (2.5, 0.25, 0.25)
        ]


@pytest.mark.parametrize(
    ("chosen", "name", "factor"), [("nii", "in.nii", 1e-3), ("tif", "in.tif", 1), (None, "in.ome.tif", 1)]
)
def test_a_pixels_size_crosses_formats(tmp_path, chosen, name, factor):
    sizes = {"axes": "YX", "PhysicalSizeY": 2, "PhysicalSizeX": 0.5}
    tifffile.imwrite(tmp_path / "in/a.ome.tif", CLASSES.astype(np.int32) * 70_000, metadata=sizes)
    exported(tmp_path, ".ome.tif", *["--format", chosen] * bool(chosen))
    axes = read_mask_file(f"{tmp_path}/dest/masks/{name}")[0].grid.last_axes(2)
    assert [axis.scale for axis in axes] == pytest.approx([2 * factor, 0.5 * factor])


@pytest.mark.parametrize("role", ["images", "superpixels"])
def test_photographs_and_superpixels_are_never_replaced(tmp_path, role):
    for name in ("in/a.png", "dest/masks/x.png"):
        save(tmp_path / name, CLASSES)
    (tmp_path / "list.csv").write_text("image,expert,path\nx.png,a,in/a.png\n")
    cd.fuse_corpus(tmp_path / "list.csv", tmp_path / "out.zarr", **{role: tmp_path / "dest/masks"})
    assert "x.png is an input" in invoke("export", tmp_path / "out.zarr", tmp_path / "dest", "--overwrite").output
