"""Writers of each format of masks that follow its specification, and share no code with the readers under test."""

import bz2
import gzip
import struct
import zlib
from io import BytesIO

import numpy as np
import png
import zarr
from format_tables import file_of
from PIL import Image
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.pixels import pack_bits
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import DSfloat

TIFF_TAGS = {
    "NewSubfileType": 254,
    "ImageWidth": 256,
    "ImageLength": 257,
    "BitsPerSample": 258,
    "Compression": 259,
    "Photometric": 262,
    "FillOrder": 266,
    "ImageDescription": 270,
    "StripOffsets": 273,
    "Orientation": 274,
    "SamplesPerPixel": 277,
    "RowsPerStrip": 278,
    "StripByteCounts": 279,
    "XResolution": 282,
    "YResolution": 283,
    "PlanarConfiguration": 284,
    "XPosition": 286,
    "YPosition": 287,
    "ResolutionUnit": 296,
    "Predictor": 317,
    "ColorMap": 320,
    "TileWidth": 322,
    "TileLength": 323,
    "TileOffsets": 324,
    "TileByteCounts": 325,
    "ExtraSamples": 338,
    "SampleFormat": 339,
}
NIFTI_TYPES = {"u1": 2, "i2": 4, "i4": 8, "f4": 16, "c8": 32, "f8": 64, "i1": 256, "u2": 512, "u4": 768, "i8": 1024}
NRRD_TYPES = {"u1": "uchar", "i1": "signed char", "i2": "short", "u2": "ushort", "i4": "int", "f4": "float"}
NRRD_ENCODERS = {
    "raw": np.ndarray.tobytes,
    "hex": lambda values: values.tobytes().hex().encode(),
    **dict.fromkeys(("ascii", "text", "txt"), lambda values: " ".join(map(str, values.tolist())).encode()),
    **dict.fromkeys(("gzip", "gz"), lambda values: gzip.compress(values.tobytes())),
    **dict.fromkeys(("bzip2", "bz2"), lambda values: bz2.compress(values.tobytes())),
}


def png_file(pixels, before=None, after=None, **options):
    """A PNG by pypng, with more chunks `before` and `after` its pixels."""
    if "palette" not in options:
        n_samples = np.atleast_3d(pixels).shape[2]
        options |= {"greyscale": n_samples < 3, "alpha": n_samples in (2, 4)}
    writer = png.Writer(pixels.shape[1], pixels.shape[0], **options)
    writer.write(plain := BytesIO(), pixels.reshape(len(pixels), -1).tolist())
    header, *chunks, end = png.Reader(bytes=plain.getvalue()).chunks()
    first, last = ([(name.encode(), data) for name, data in (more or {}).items()] for more in (before, after))
    png.write_chunks(stream := BytesIO(), [header, *first, *chunks, *last, end])
    return file_of("mask.png", stream.getvalue())


def exif(orientation, order=">"):
    return (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIHHHIHHI", 42, 8, 1, 274, 3, 1, orientation, 0, 0)


def tiff_file(*pages, order="<", big=False, gap=b"", **tags):
    """A TIFF put together byte by byte. A page is its pixels, or those and tags of its own, and a `gap` follows it.

    A tag is a text, a fraction as a float, or whole numbers. The tag `encode` stands for the compression's function.
    """
    word, count = ("Q", "Q") if big else ("I", "H")
    width = struct.calcsize(word)
    content = bytearray(b"II" if order == "<" else b"MM")
    content += struct.pack(f"{order}HHH", 43, 8, 0) if big else struct.pack(f"{order}H", 42)
    link = len(content)
    content += bytes(width)

    def append(data):
        content.extend(bytes(len(content) % 2) + data)
        return len(content) - len(data)

    directories = []  # after all pixels, since ImageJ needs those in one run
    for number, page in enumerate(pages):
        pixels, own = page if isinstance(page, tuple) else (page, {})
        shared = {name: value for name, value in tags.items() if not number or name != "ImageDescription"}
        fields, pieces = _tiff_page(np.atleast_3d(pixels), order, shared | own)
        kind = "Tile" if "TileWidth" in fields else "Strip"
        fields |= {f"{kind}Offsets": list(map(append, pieces)), f"{kind}ByteCounts": list(map(len, pieces))}
        directories.append(fields)
        append(gap)
    for fields in directories:
        entries = []
        for name in sorted(fields, key=TIFF_TAGS.get):
            code, length, data = _tiff_value(name, fields[name], order)
            data = data.ljust(width, b"\0") if len(data) <= width else struct.pack(order + word, append(data))
            entries.append(struct.pack(f"{order}HH{word}", TIFF_TAGS[name], code, length) + data)
        start = append(struct.pack(order + count, len(entries)) + b"".join(entries) + bytes(width))
        struct.pack_into(order + word, content, link, start)
        link = len(content) - width
    return file_of("mask.tif", bytes(content))


def _tiff_value(name, value, order):
    if isinstance(value, str):
        return 2, len(value.encode()) + 1, value.encode() + b"\0"
    if isinstance(value, float):
        return 5, 1, struct.pack(f"{order}II", round(value * 10_000), 10_000)
    values, is_long = np.ravel(value), name.endswith(("Offsets", "Counts", "Type"))
    return 3 + is_long, len(values), values.astype(order + ("u4" if is_long else "u2")).tobytes()


def _tiff_page(pixels, order, tags):
    height, width, n_samples = pixels.shape
    fields = {
        "ImageWidth": width,
        "ImageLength": height,
        "BitsPerSample": [8 * pixels.itemsize] * n_samples,
        "SampleFormat": ["uif".index(pixels.dtype.kind) + 1] * n_samples,
        "SamplesPerPixel": n_samples,
        "Photometric": 2 if n_samples > 2 else 1,
        "Compression": 1,
    } | tags
    encode, bits = fields.pop("encode", None), np.ravel(fields["BitsPerSample"])[0]
    if side := fields.get("TileWidth"):
        pixels = np.pad(pixels, [(0, -height % side), (0, -width % side), (0, 0)])
    rows, columns = side or fields.setdefault("RowsPerStrip", height), side or width

    def packed(piece):
        if encode:
            return bytes(encode(np.ascontiguousarray(np.squeeze(piece))))
        if fields.get("Predictor") == 2:
            piece = np.diff(piece, axis=1, prepend=piece.dtype.type(0))
        if bits < 8:
            digits = np.unpackbits(piece, axis=2)[..., -bits:].reshape(len(piece), -1)
            piece = np.packbits(digits, axis=1, bitorder="little" if fields.get("FillOrder") == 2 else "big")
        data = piece.astype(piece.dtype.newbyteorder(order)).tobytes()
        return zlib.compress(data) if fields["Compression"] in (8, 32946) else data

    return fields, [
        packed(plane[top : top + rows, left : left + columns])
        for plane in (np.split(pixels, n_samples, 2) if fields.get("PlanarConfiguration") == 2 else [pixels])
        for top in range(0, height, rows)
        for left in range(0, width, columns)
    ]


def pillow_tiff(*pages, **options):
    first, *more = map(Image.fromarray, pages)
    first.save(stream := BytesIO(), "TIFF", save_all=True, append_images=more, **options)
    return file_of("mask.tif", stream.getvalue())


def element(name, inside="", **attributes):
    return f"<{name} {' '.join(f'{key}="{value}"' for key, value in attributes.items())}>{inside}</{name}>"


def ome_tiff(pages, inside="<TiffData/>", n_images=1, tags=None, **attributes):
    """An OME-TIFF whose element Pixels has these attributes, and these elements `inside`."""
    sizes = dict(zip(("SizeZ", "SizeY", "SizeX"), pages.shape, strict=False)) | {"SizeC": 1, "SizeT": 1}
    attributes = {"DimensionOrder": "XYZCT", "Type": pages.dtype.name} | sizes | attributes
    channels = element("Channel", ID="Channel:0", SamplesPerPixel=3 if pages.ndim == 4 else 1)
    insides = [inside, *(element("TiffData", IFD=at, PlaneCount=1) for at in range(1, n_images))]
    images = "".join(
        element("Image", element("Pixels", channels + each, ID=f"Pixels:{at}", **attributes), ID=f"Image:{at}")
        for at, each in enumerate(insides)
    )
    text = element("OME", images, xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06")
    return tiff_file(*pages, ImageDescription=f'<?xml version="1.0" encoding="UTF-8"?>{text}', **tags or {})


def nifti_file(voxels, version=1, order="<", name="mask.nii", extension=b"", gap=0, **fields):
    """A NIfTI file with the offsets of nifti1.h and nifti2.h. `quatern` is b, c, d and then the qoffset."""
    layout = {
        "magic": [(344, "4s"), (4, "8s")],
        "dim": [(40, "8h"), (16, "8q")],
        "intent_code": [(68, "h"), (504, "i")],
        "datatype": [(70, "h"), (12, "h")],
        "bitpix": [(72, "h"), (14, "h")],
        "pixdim": [(76, "4f"), (104, "4d")],
        "vox_offset": [(108, "f"), (168, "q")],
        "scl_slope": [(112, "f"), (176, "d")],
        "scl_inter": [(116, "f"), (184, "d")],
        "xyzt_units": [(123, "B"), (500, "i")],
        "qform_code": [(252, "h"), (344, "i")],
        "sform_code": [(254, "h"), (348, "i")],
        "quatern": [(256, "6f"), (352, "6d")],
        "srow": [(280, "12f"), (400, "12d")],
    }
    size = 348 if version == 1 else 540
    header = bytearray(struct.pack(f"{order}i", size).ljust(size, b"\0") + bytes([bool(extension), 0, 0, 0]))
    if extension:
        extension += bytes(-(len(extension) + 8) % 16)
        header += struct.pack(f"{order}ii", len(extension) + 8, 30) + extension
    header += bytes(gap)
    defaults = {
        "magic": b"n+1\0" if version == 1 else b"n+2\0\r\n\x1a\n",
        "dim": (voxels.ndim, *voxels.shape, *[1] * (7 - voxels.ndim)),
        "datatype": NIFTI_TYPES.get(voxels.dtype.str[1:]),
        "bitpix": 8 * voxels.itemsize,
        "pixdim": (1, 1, 1, 1),
        "vox_offset": len(header),
    }
    for field, value in (defaults | fields).items():
        offset, code = layout[field][version - 1]
        struct.pack_into(order + code, header, offset, *([value] if field == "magic" else np.ravel(value).tolist()))
    content = bytes(header) + voxels.astype(voxels.dtype.newbyteorder(order)).tobytes("F")
    return file_of(name, gzip.compress(content) if name.endswith(".gz") else content)


def nrrd_file(voxels, keys=None, name="mask.nrrd", skipped=b"", newline="\n", **fields):
    """A NRRD file. An underscore in a field's name stands for a space."""
    fields = {
        "type": NRRD_TYPES[voxels.dtype.str[1:]],
        "dimension": voxels.ndim,
        "sizes": " ".join(map(str, voxels.shape)),
        "encoding": "raw",
        "endian": "little",
    } | fields
    lines = [f"{field.replace('_', ' ')}: {text}" for field, text in fields.items()]
    lines += [f"{key}:={text}" for key, text in (keys or {}).items()]
    values = voxels.ravel("F").astype(voxels.dtype.newbyteorder(fields["endian"]))
    data = skipped + NRRD_ENCODERS[fields["encoding"].lower()](values)
    return file_of(name, newline.join(["NRRD0005", *lines, "", ""]).encode() + data)


def nrrd_space(affine, space="left-posterior-superior", signs=(-1, -1, 1), before="", after=""):
    """The fields that state an affine to RAS in a space whose axes have these signs."""
    *directions, origin = (f"({','.join(map(str, column))})" for column in (affine[:3].T * signs + 0.0).tolist())
    return {"space": space, "space_directions": before + " ".join(directions) + after, "space_origin": origin}


def ome_zarr(pixels, axes, version="0.5", unit=None, scale=None, translation=None, under=(), **more):
    """An OME-Zarr label image, alone or `under` labels/ of an image by each of some names.

    `more` may have the `label` metadata, keys for the `multiscale`, the level's `path` and options for its `array`.
    """
    kinds, path = {"t": "time", "c": "channel"}, more.get("path", "0")
    described = [
        {"name": name, "type": kinds.get(name, "space")} | ({"unit": unit} if unit and name not in kinds else {})
        if isinstance(name, str)
        else name
        for name in axes
    ]
    steps = [{"type": "scale", "scale": list(scale or [1.0] * pixels.ndim)}]
    steps += [{"type": "translation", "translation": list(translation)}] if translation else []
    multiscale = {"axes": described, "datasets": [{"path": path, "coordinateTransformations": steps}]}
    multiscale |= ({} if version == "0.5" else {"version": version}) | more.get("multiscale", {})
    image = {"multiscales": [{key: value for key, value in multiscale.items() if value is not None}]}

    def group(folder, ome, values=None):
        attributes = {"ome": {"version": version} | ome} if version == "0.5" else ome
        made = zarr.create_group(folder, zarr_format=3 if version == "0.5" else 2, attributes=attributes)
        if values is not None:
            names = {"dimension_names": [axis["name"] for axis in described]} if version == "0.5" else {}
            made.create_array(path, data=values, **names, **more.get("array", {}))

    def write(folder):
        root = folder / "mask.ome.zarr"
        if under:
            group(root, image, np.full_like(pixels, 99))
            group(root / "labels", {"labels": list(under)})
        for place in [root / "labels" / name for name in under] or [root]:
            group(place, image | {"image-label": more.get("label", {})}, pixels)
        return root

    return write


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def dicom_seg(voxels, affine, kind="BINARY", slices=None, **more):
    """A DICOM SEG of labels by column, row and slice, or of a list of such layers, with an affine to RAS.

    `more` may have the frames' `order`, the `top` fraction, the `syntax` and how to `encode` a frame in it, whether
    the geometry is `per_frame`, other `measures`, the segments' `names`, and any attributes of the dataset.
    """
    layers, to_lps = np.array(voxels, ndmin=4), np.diag([-1, -1, 1, 1]) @ affine
    steps, top = np.linalg.norm(to_lps[:3, :3], axis=0), more.pop("top", 255)
    names = more.pop("names", ["liver", "tumour", "cyst"])
    slices = range(layers.shape[3]) if slices is None else slices
    numbers = [0] if kind == "LABELMAP" else range(1, len(names) + 1)
    frames = [(number, at) for number in numbers for at in slices]
    frames = more.pop("order", list)(frames)
    pixels = np.array([((layers == number).any(0) if number else layers[0])[..., at].T for number, at in frames], "u1")

    def decimals(values):
        return [DSfloat(round(float(value), 8), auto_format=True) for value in values]

    def code(value, meaning):
        return [item(CodeValue=value, CodingSchemeDesignator="SCT", CodeMeaning=meaning)]

    (spacing,) = decimals(steps[2:])
    measures = {"PixelSpacing": decimals(steps[1::-1]), "SliceThickness": spacing, "SpacingBetweenSlices": spacing}
    measures = {key: value for key, value in (measures | more.pop("measures", {})).items() if value}
    geometry = {
        "PixelMeasuresSequence": [item(**measures)],
        "PlaneOrientationSequence": [item(ImageOrientationPatient=decimals((to_lps[:3, :2] / steps[:2]).T.ravel()))],
    }
    shared, own = ({}, geometry) if more.pop("per_frame", False) else (geometry, {})
    pointers = [(0x0062000B, 0x0062000A)] * (kind != "LABELMAP") + [(0x00200032, 0x00209113)]
    bits = 1 if kind == "BINARY" else 8
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID="1.2.840.10008.5.1.4.1.1.66." + ("7" if kind == "LABELMAP" else "4"),
        SOPInstanceUID="2.25.1",
        StudyInstanceUID="2.25.2",
        SeriesInstanceUID="2.25.3",
        FrameOfReferenceUID="2.25.4",
        **dict.fromkeys(("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"), ""),
        **dict.fromkeys(("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"), ""),
        Modality="SEG",
        ImageType=["DERIVED", "PRIMARY"],
        SegmentationType=kind,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        PixelRepresentation=0,
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        LossyImageCompression="00",
        NumberOfFrames=len(frames),
        Rows=pixels.shape[1],
        Columns=pixels.shape[2],
        DimensionOrganizationSequence=[item(DimensionOrganizationUID="2.25.5")],
        DimensionIndexSequence=[
            item(DimensionOrganizationUID="2.25.5", DimensionIndexPointer=tag, FunctionalGroupPointer=group)
            for tag, group in pointers
        ],
        SegmentSequence=[
            item(
                SegmentNumber=number,
                SegmentLabel=name,
                SegmentAlgorithmType="MANUAL",
                SegmentedPropertyCategoryCodeSequence=code("123037004", "Anatomical Structure"),
                SegmentedPropertyTypeCodeSequence=code("10200004", "Liver"),
            )
            for number, name in list(enumerate(["Background", *names]))[kind != "LABELMAP" :]
        ],
        SharedFunctionalGroupsSequence=[item(**shared)],
        PerFrameFunctionalGroupsSequence=[
            item(
                FrameContentSequence=[item(DimensionIndexValues=[number, at + 1][-len(pointers) :])],
                PlanePositionSequence=[item(ImagePositionPatient=decimals(to_lps[:3] @ [0, 0, at, 1]))],
                **({"SegmentIdentificationSequence": [item(ReferencedSegmentNumber=number)]} if number else {}),
                **own,
            )
            for number, at in frames
        ],
    )
    if kind == "FRACTIONAL":
        dataset.update({"SegmentationFractionalType": "PROBABILITY", "MaximumFractionalValue": top})
        pixels *= top
    dataset.add_new("PixelData", "OB", pack_bits(pixels.ravel()) if kind == "BINARY" else pixels.tobytes())
    syntax, dataset.file_meta = more.pop("syntax", ExplicitVRLittleEndian), FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian if syntax.is_compressed else syntax
    if encode := more.pop("encode", None):
        dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate(list(map(encode, pixels))), syntax
    elif syntax.is_compressed:
        dataset.compress(syntax, pixels if len(pixels) > 1 else pixels[0], encoding_plugin="pydicom")
    dataset.update(more)
    dataset.save_as(stream := BytesIO(), enforce_file_format=True)
    return file_of("mask.dcm", stream.getvalue())
