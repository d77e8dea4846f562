import gzip
import struct
import zlib

import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from helpers import invoke, save, scaled
from PIL import Image

import consensus_dask as cd
from consensus_dask.io.masks import read_mask_file

pytestmark = pytest.mark.filterwarnings("ignore:.*failed")
SQUARE = np.pad(scaled(np.uint8([255])), ((2, 9), (3, 5)))


def fuse(folder, pattern, **options):
    return cd.fuse_corpus(folder / pattern, folder / "out.zarr", **options)


def test_png_modes_and_other_formats_read_alike(tmp_path):
    for mode in ("L", "RGB", "RGBA", "1", "LA"):
        save(tmp_path / f"in/{mode}.png", SQUARE, mode)
    save(tmp_path / "in/deep.png", SQUARE.astype(np.uint16))
    tifffile.imwrite(tmp_path / "in/lzw.tif", SQUARE, compression="lzw")
    tifffile.imwrite(tmp_path / "in/colour.tif", np.dstack([SQUARE] * 3), photometric="rgb")
    np.save(tmp_path / "in/array.npy", SQUARE > 0)
    zarr.create_array(tmp_path / "in/stored.zarr", data=SQUARE)
    result = fuse(tmp_path, "in/{expert}")["in"]
    assert np.array_equal(result.labels, SQUARE) and (result.confidence == 1).all() and len(result.experts) == 10


def test_translucent_paint_and_grey_with_alpha_are_labels(tmp_path):
    save(tmp_path / "in/a/paint.png", np.dstack([SQUARE, 0 * SQUARE, 0 * SQUARE, SQUARE // 3]))
    save(tmp_path / "in/a/alpha.tif", SQUARE, "LA")
    tifffile.imwrite(tmp_path / "in/a/planes.tif", np.stack([SQUARE] * 3), photometric="rgb", planarconfig="separate")
    results = fuse(tmp_path, "in/{expert}/{image}")
    assert np.array_equal(results["paint"].labels > 0, SQUARE > 0) and np.array_equal(results["alpha"].labels, SQUARE)
    assert "colours or slices" in results.failures["planes"]


def test_a_palette_gives_its_indices(tmp_path):
    image = Image.fromarray(np.uint8([[0, 1], [2, 255]]))
    image.putpalette(np.random.default_rng(0).bytes(768))
    image.save(tmp_path / "a.png")
    assert fuse(tmp_path, "{expert}.png")[tmp_path.name].labels.tolist() == [[0, 1], [2, 255]]


def test_a_class_keeps_its_colour_across_files(tmp_path):
    red, green, black = (255, 0, 0), (0, 255, 0), (0, 0, 0)
    for expert, pixels in {"a": [red, green, black], "b": [black, green, black], "c": [red, green, black]}.items():
        save(tmp_path / f"in/{expert}.png", [pixels])
    assert fuse(tmp_path, "in/{expert}.png")["in"].labels.tolist() == [[0x1FF0000, 0x100FF00, 0]]


def test_case_and_litter_make_no_images(tmp_path):
    for path in ("ann/seg_a.png", "bob/Seg_A.PNG", "bob/._seg_a.png", ".hidden/seg_a.png"):
        save(tmp_path / "in" / path, SQUARE)
    for path in (".DS_Store", "ann/Thumbs.db"):
        (tmp_path / "in" / path).write_text("litter")
    results = fuse(tmp_path, "in/{expert}/{image}")
    assert list(results) == ["seg_a"] and results.experts.index.tolist() == ["ann", "bob"] and not results.failures


def test_fields_may_share_a_name_and_stars_tell_folders_apart(tmp_path):
    for path in ("lab1/scan_01_ann", "lab1/scan_01_bob", "lab2/scan_01_ann", "lab2/scan_01_truth"):
        save(tmp_path / f"in/{path}.png", SQUARE)
    results = fuse(tmp_path, "in/*/{image}_{expert}.png", exclude="TRU*")
    assert list(results) == ["lab1/scan_01", "lab2/scan_01"]
    assert results.experts["images"].to_dict() == {"ann": 2, "bob": 1}


def test_two_labs_images_of_one_name_stay_two(tmp_path):
    for path in ("lab-1/a/x", "lab-1/b/x", "lab-2/c/x", "lab-2/c/y"):
        save(tmp_path / f"in/{path}.png", SQUARE)
    assert list(fuse(tmp_path, "in/lab-*/{expert}/{image}.png", exclude="y")) == ["lab-1/x", "lab-2/x"]


def test_two_files_for_one_mask_are_refused(tmp_path):
    for name in ("a.png", "a.tif", "b.png"):
        save(tmp_path / "in/ann" / name, SQUARE)
    results = fuse(tmp_path, "in/{expert}/{image}.*")
    assert list(results) == ["b"] and "a.png and" in results.failures["a"]


def test_an_empty_mask_is_a_vote_and_a_missing_one_is_not(tmp_path):
    for path, mask in {"a/1": SQUARE, "b/1": SQUARE, "c/1": 0 * SQUARE, "a/2": SQUARE, "b/2": SQUARE}.items():
        save(tmp_path / f"in/{path}.png", mask)
    results = fuse(tmp_path, "in/{expert}/{image}.png", method="vote")
    assert results["1"].confidence.min() == pytest.approx(2 / 3) and results["2"].confidence.min() == 1
    assert results.experts["images"].tolist() == [2, 2, 1] and results.experts["dice"].tolist() == [0.7, 0.7, 0]
    assert results.images.index.tolist() == ["1", "2"]


def test_an_expert_who_saw_nothing_is_not_scored(tmp_path):
    for path, mask in {"a/1": SQUARE, "b/1": SQUARE, "c/1": 0 * SQUARE + 9, "a/2": SQUARE, "c/2": 0 * SQUARE}.items():
        save(tmp_path / f"in/{path}.png", mask)
    results = fuse(tmp_path, "in/{expert}/{image}.png", ignore=9)
    assert results["1"].experts.loc["c"].isna().all()
    assert results.experts.loc["c", ["dice", "images"]].tolist() == [0, 1]


def test_volumes_are_turned_to_one_grid_or_refused(tmp_path):
    volume, affine = np.random.default_rng(0).integers(3, size=(4, 5, 6)).astype(np.uint8), np.diag([0.5, 0.5, 3, 1])
    first = nibabel.Nifti1Image(volume, affine)
    nudged, shifted = (nibabel.Nifti1Image(volume, affine + shift * np.eye(4, k=3)) for shift in (1e-4, 0.25))
    turned = first.as_reoriented(np.array([[1, -1], [0, 1], [2, -1]]))
    for path, image in {"good/a": first, "good/b": nudged, "good/c": turned, "bad/a": first, "bad/b": shifted}.items():
        (tmp_path / "in" / path).parent.mkdir(parents=True, exist_ok=True)
        image.to_filename(tmp_path / f"in/{path}.nii.gz")
    results = fuse(tmp_path, "in/{image}/{expert}.nii.gz")
    assert np.array_equal(results["good"].labels, volume) and (results["good"].confidence == 1).all()
    assert "b.nii.gz lies on another grid" in results.failures["bad"]
    scales = zarr.open_group(tmp_path / "out.zarr/images/good").attrs["ome"]["multiscales"][0]["datasets"][0]
    assert scales["coordinateTransformations"][0]["scale"] == [0.5, 0.5, 3]


def test_unfit_files_are_named_with_the_cause(tmp_path):
    save(tmp_path / "in/a/good.png", SQUARE)
    save(tmp_path / "in/a/lossy.jpg", SQUARE)
    np.save(tmp_path / "in/a/pickled.npy", np.array([[{}]]))
    np.save(tmp_path / "in/a/soft.npy", SQUARE / 510)
    (tmp_path / "in/a/gone.png").symlink_to(tmp_path / "nowhere")
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "in/a/vast.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(400)))
    with (tmp_path / "in/a/huge.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "|u1", "fortran_order": False, "shape": (10**6, 10**6)})
    results = fuse(tmp_path, "in/{expert}/{image}")
    assert "tiles" in results.failures["huge"]
    causes = {"lossy": "JPEG", "pickled": "pickle", "soft": "probability map", "gone": "No such file", "vast": "tiles"}
    assert list(results) == ["good"]
    for name, cause in causes.items():
        assert f"in/a/{name}." in results.failures[name] and cause in results.failures[name]


def test_superpixels_come_from_files_or_photographs(tmp_path):
    save(tmp_path / "in/a/x.png", SQUARE)
    save(tmp_path / "in/a/y.png", SQUARE)
    save(tmp_path / "regions/X.png", 0 * SQUARE)
    save(tmp_path / "photos/x.jpg", SQUARE, "RGB")
    given = fuse(tmp_path, "in/{expert}/{image}.png", method="fbes", superpixels=tmp_path / "regions")
    assert len(np.unique(given["x"].labels)) == 1 and "needs one file" in given.failures["y"]
    made = fuse(tmp_path, "in/{expert}/{image}.png", superpixels="slic", images=tmp_path / "photos", overwrite=True)
    assert np.array_equal(made["x"].labels, SQUARE)


def test_nrrd_and_mha_lie_on_the_grid_of_their_nifti(tmp_path):
    itk = pytest.importorskip("SimpleITK", reason="the extra 'itk' is not installed")
    voxels = np.pad(np.random.default_rng(0).integers(3, size=(3, 4, 5), dtype=np.uint8), 1)
    affine = np.array([[0, -0.5, 0, 10], [0.7, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])
    (tmp_path / "in").mkdir()
    nibabel.save(nibabel.Nifti1Image(voxels, affine), tmp_path / "in/a.nii.gz")
    volume = itk.ReadImage(tmp_path / "in/a.nii.gz")
    itk.WriteImage(volume, tmp_path / "in/b.nrrd", useCompression=True)
    itk.WriteImage(itk.DICOMOrient(volume, "SPL"), tmp_path / "in/c.mha")
    result = fuse(tmp_path, "in/{expert}")["in"]
    assert np.array_equal(result.labels, voxels) and (result.confidence == 1).all() and len(result.experts) == 3
    for name in ("b.nrrd", "c.mha"):
        whole = (tmp_path / "in" / name).read_bytes()
        (tmp_path / "in" / name).write_bytes(whole[:-30])
        assert name in fuse(tmp_path, "in/{expert}", kind="classes").failures["in"]
        (tmp_path / "in" / name).write_bytes(whole)
    itk.WriteImage(itk.Compose(volume, volume), tmp_path / "in/b.nrrd")
    assert "several layers" in fuse(tmp_path, "in/{expert}", kind="classes").failures["in"]


def test_a_manifest_names_the_masks(tmp_path):
    for name in ("first mask", "b", "c"):
        save(tmp_path / f"in/{name}.png", SQUARE)
    rows = [
        "Path;Notes;Rater;Image",
        "in\\first mask.png;;NA;007",
        f"{tmp_path}/in/b.png;ok;\uff42ob;007",
        ";;cy;007",
        ";;;",
    ]
    (tmp_path / "list.csv").write_text("\n".join([*rows, "./in/c.png;;bob;7", "in/lost.png;;bob;8"]))
    results = fuse(tmp_path, "list.csv")
    assert list(results) == ["007", "7"] and list(results["007"].experts.index) == ["NA", "bob"]
    assert "lost.png" in results.failures["8"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,c\n1,2,3", "needs the columns"),
        ("image,expert,path\nx,,a.png", "no expert"),
        ("image,expert,path\n", "no masks"),
    ],
)
def test_a_bad_manifest_is_named_with_the_cause(text, cause, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(cd.InputError, match=f"list.csv.*{cause}"):
        fuse(tmp_path, "list.csv")


@pytest.mark.parametrize("kind", [None, "classes"])
def test_1_and_255_stay_two_classes_in_a_corpus_that_has_both_in_one_mask(tmp_path, kind):
    for expert, one in zip("abc", (1, 1, 255), strict=True):
        save(tmp_path / f"in/{expert}/both.png", scaled(np.uint8([0, 1, 255]), 30))
        save(tmp_path / f"in/{expert}/one.png", SQUARE // 255 * one)
    for _ in range(2):
        result = fuse(tmp_path, "in/{expert}/{image}.png", kind=kind)["one"]
        assert result.labels.max() == 1 and result.confidence.min() == pytest.approx(2 / 3)


@pytest.mark.parametrize("kind", ["classes", "segments"])
def test_experts_who_saw_nothing_in_common_are_not_scored(tmp_path, kind):
    save(tmp_path / "in/a/x.png", scaled(np.uint8([1, 0, 9, 9])))
    save(tmp_path / "in/b/x.png", scaled(np.uint8([9, 9, 1, 0])))
    out = tmp_path / "out.zarr"
    assert invoke("fuse", tmp_path / "in/{expert}/{image}.png", out, "--kind", kind, "--ignore", 9).exit_code == 0
    results = cd.open_results(out)
    assert results.experts[["reliability", "dice"]].isna().all(axis=None) and results.pairs.empty
    assert results.images["unchecked"].all()
    assert invoke("report", out, tmp_path / "page.html").exit_code == 0


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "png", "nrrd"])
def test_a_header_that_promises_gigabytes_is_refused_before_room_is_made(tmp_path, suffix):
    if suffix == "nrrd":
        pytest.importorskip("SimpleITK", reason="the extra 'itk' is not installed")
    header = nibabel.Nifti1Header()
    header.set_data_shape((1200, 1200, 1200))
    size = b"IHDR" + struct.pack(">IIBBBBB", 40_000, 40_000, 8, 0, 0, 0, 0)
    save(tmp_path / "small.png", [[0]])
    png = (tmp_path / "small.png").read_bytes()
    contents = {
        "nii": header.binaryblock + bytes(100),
        "nii.gz": gzip.compress(header.binaryblock + bytes(100)),
        "png": png[:12] + size + struct.pack(">I", zlib.crc32(size)) + png[33:],
        "nrrd": b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1200 1200 1200\nencoding: raw\n\n" + bytes(100),
    }
    (tmp_path / f"by_a.{suffix}").write_bytes(contents[suffix])
    [cause] = fuse(tmp_path, f"by_{{expert}}.{suffix}", kind="classes").failures.values()
    assert "more than the file can hold" in cause


@pytest.mark.parametrize("suffix", ["png", "nii.gz"])
def test_an_empty_mask_that_is_packed_as_tightly_as_can_be_is_read(tmp_path, suffix):
    empty = np.zeros((5_000, 5_000), np.uint8)
    if suffix == "png":
        Image.fromarray(empty).save(tmp_path / "a.png", compress_level=9)
    else:
        (tmp_path / "a.nii.gz").write_bytes(gzip.compress(nibabel.Nifti1Image(empty, np.eye(4)).to_bytes(), 9))
    assert read_mask_file(f"{tmp_path}/a.{suffix}")[0].array.shape == empty.shape
