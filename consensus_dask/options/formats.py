"""The file formats, one row each. The commands' choices, the messages and the reference all follow from these tables.

A row names the file that holds the format's reader and writer, which is imported only when such a file is met.
"""

from typing import NamedTuple


class Format(NamedTuple):
    """A format, and the `module` that has it: within `io/masks` or `io/tables`, as its table says.

    A format of masks that `holds_fractions` can take soft labels, and one that `holds_layers` classes that overlap. One
    that may name its classes has `read_segments`, and one that may have a palette `has_palette`.
    """

    name: str
    module: str
    suffixes: tuple[str, ...]
    summary: str
    is_writable: bool = True
    is_folder: bool = False
    holds_fractions: bool = True
    holds_layers: bool = False


class ShapeFormat(NamedTuple):
    """A format of shapes, which `export --format` calls `option`.

    One that holds many images is exported to `corpus_path`. Any other has a file for each, with the first suffix.
    """

    name: str
    option: str
    suffixes: tuple[str, ...]
    summary: str
    corpus_path: str | None = None
    needs_size: bool = False
    has_planes: bool = False
    has_points: bool = True

    @property
    def module(self) -> str:
        """The file in `io/shapes` that reads and writes the format."""
        return self.option.replace("-", "_")

    @property
    def holds_corpus(self) -> bool:
        """Whether one file holds many images, and names them."""
        return self.corpus_path is not None


ZARR_MASKS = Format("Zarr, OME-Zarr", "zarr", (".zarr", ".ome.zarr"), "Of any size, in tiles", is_folder=True)
MASK_FORMATS = (
    Format("PNG", "png", (".png",), "Grey levels, palette indices or colours", holds_fractions=False),
    Format("TIFF", "tiff", (".tif", ".tiff"), "Images and stacks, with ImageJ's or OME's pixel size"),
    Format("NIfTI", "nifti", (".nii", ".nii.gz"), "Volumes, with their affine"),
    Format("NRRD", "nrrd", (".nrrd",), "Volumes"),
    Format(
        "3D Slicer",
        "nrrd",
        (".seg.nrrd",),
        "Named segments, which may overlap",
        holds_fractions=False,
        holds_layers=True,
    ),
    Format(
        "DICOM SEG", "dicom", (".dcm",), "The same, with the extra `dicom`", holds_fractions=False, holds_layers=True
    ),
    Format("MHA", "itk", (".mha",), "Volumes, with the extra `itk`"),
    Format("NPY", "npy", (".npy",), "One array"),
    Format("BSDS", "bsds", (".mat",), "Several unnamed experts' masks in a file", holds_fractions=False),
    ZARR_MASKS,
)
SHAPE_FORMATS = {
    row.option: row
    for row in (
        ShapeFormat("COCO", "coco", (".json",), "Boxes, polygons and runs, of many images and experts", "masks.json"),
        ShapeFormat(
            "Label Studio",
            "label-studio",
            (".json",),
            "Boxes, ellipses, polygons, brushes and points, of many images and experts",
            "masks/label-studio.json",
            needs_size=True,
        ),
        ShapeFormat(
            "CVAT",
            "cvat",
            (".xml",),
            "Boxes, ellipses, polygons, masks and points, of many images",
            "masks/annotations.xml",
        ),
        ShapeFormat("LabelMe", "labelme", (".json",), "Boxes, circles, polygons, masks and points"),
        ShapeFormat(
            "QuPath GeoJSON",
            "geojson",
            (".geojson", ".json"),
            "Polygons with holes, and points, on planes",
            has_planes=True,
        ),
        ShapeFormat(
            "ImageJ ROIs",
            "imagej",
            (".zip", ".roi"),
            "Boxes, ovals, polygons, composites and points, on planes",
            has_planes=True,
        ),
        ShapeFormat("Pascal VOC", "voc", (".xml",), "Boxes", has_points=False),
        ShapeFormat("YOLO", "yolo", (".txt",), "Boxes, rotated boxes and polygons", needs_size=True, has_points=False),
    )
}
SHAPE_SUFFIXES = tuple({suffix: None for row in SHAPE_FORMATS.values() for suffix in row.suffixes})
CORPUS_SUFFIXES = {suffix for row in SHAPE_FORMATS.values() if row.holds_corpus for suffix in row.suffixes}
YOLO_NAMES = "classes.txt"  # which lies among YOLO's files, and is of no image

ZARR_TABLES = Format("Zarr", "zarr", (".zarr",), "An array, a group or an AnnData", is_writable=False, is_folder=True)
TABLE_FORMATS = (
    Format("CSV", "delimited", (".csv", ".tsv", ".txt"), "With any usual delimiter, also packed as `.gz`"),
    Format("Parquet", "parquet", (".parquet",), "A file, or a folder of parts or partitions"),
    Format("NPY", "npy", (".npy",), "One array", is_writable=False),
    Format("NPZ", "npz", (".npz",), "Named arrays, or a sparse matrix of SciPy's", is_writable=False),
    Format("Matrix Market", "mtx", (".mtx",), "A sparse matrix", is_writable=False),
    Format("MATLAB", "mat", (".mat",), "Named arrays, before version 7.3", is_writable=False),
    ZARR_TABLES,
    Format("AnnData", "anndata", (".h5ad",), "With the extra `anndata`", is_writable=False),
)

MASK_FORMAT_OF = {suffix: row for row in MASK_FORMATS for suffix in row.suffixes}
TABLE_FORMAT_OF = {suffix: row for row in TABLE_FORMATS for suffix in row.suffixes}
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp")

# What each suffix may stand for among the files that a pattern finds. Masks that were saved as JPEG count too.
INPUT_SUFFIXES = {
    **dict.fromkeys(SHAPE_SUFFIXES, "shapes"),
    **dict.fromkeys((".csv", ".tsv", ".parquet"), "table"),
    **dict.fromkeys((*PHOTO_SUFFIXES, *MASK_FORMAT_OF), "mask"),
}

# The suffix for each format of masks that `export --format` takes, and for each value of `export --tables`.
EXPORTED_MASKS = {suffix[1:]: suffix for suffix, row in MASK_FORMAT_OF.items() if row.is_writable}
EXPORTED_TABLES = {row.suffixes[0][1:]: row.suffixes[0] for row in TABLE_FORMATS if row.is_writable}

EXPORTED_FORMATS = (*EXPORTED_MASKS, *SHAPE_FORMATS)

_DOUBLE_SUFFIXES = tuple(suffix for suffix in (*MASK_FORMAT_OF, *TABLE_FORMAT_OF) if suffix.count(".") > 1)


def suffix_of(url: str) -> str:
    """Return a file's suffix in lower case, or "" if it has none.

    >>> [suffix_of(name) for name in ("a/scan.1.NII.gz", "b.tar.gz", "c.d/e")]
    ['.nii.gz', '.gz', '']
    """
    name = url.rpartition("/")[2].lower()
    parts = 2 if name.endswith(_DOUBLE_SUFFIXES) else 1
    return "." + ".".join(name.rsplit(".", parts)[1:]) if "." in name else ""


def stem_of(name: str) -> str:
    """Return an image's name without the suffix of a photograph or a mask, if it has one."""
    suffix = suffix_of(name)
    return name[: -len(suffix)] if suffix in PHOTO_SUFFIXES or suffix in MASK_FORMAT_OF else name


def holds_shapes(url: str) -> bool:
    """Tell whether a file has the suffix of any format of shapes."""
    return url.lower().endswith(SHAPE_SUFFIXES)
