"""ImageJ's regions of interest: a set of them in a zip file, or a single one. A ROI's name is its class."""

import re
from collections.abc import Container, Iterator
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from consensus_dask.core.types import Floats
from consensus_dask.errors import InputError
from consensus_dask.io.shapes.output import ShapeOutput
from consensus_dask.io.shapes.source import FileBuilder
from consensus_dask.objects.builder import LINES, plane_number
from consensus_dask.objects.geometry.shapes import SLICES_PER_FRAME, Form
from consensus_dask.objects.items import SUPPORT, Item, rounded

MAX_ZIP_RATIO = 100  # ROIs shrink to a half or a third
ALWAYS_ALLOWED_BYTES = 2**20  # a set may unpack to this size, whatever its ratio
DEFAULT_NAME = re.compile(r"[\d-]*")  # such as 0123-0456, from the ROI's position
REPEAT = re.compile(r"-\d+$")  # what ImageJ adds to a name that the set has already
UNSAFE_IN_A_NAME = re.compile(r"[^\w -]")
AREAS = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
MOVE_TO, LINE_TO, CLOSE = 0, 1, 4  # the steps of a composite's path
CHANNEL = "channel"  # the attribute that carries a ROI's channel, which is voted on like any other
SPLINE_STEPS = 16  # between two knots


def read(content: bytes, file: FileBuilder) -> None:
    """Enter each ROI of a set, or the only one."""
    reading = file.reading(file.image())
    rois = [ImagejRoi.frombytes(each) for each in ([content] if content.startswith(b"Iout") else _unpacked(content))]
    names = {roi.name for roi in rois}
    for roi in rois:
        _enter(file, reading, roi, _class_of(roi, names))


def _unpacked(content: bytes) -> Iterator[bytes]:
    """Yield the content of each ROI in a set."""
    with ZipFile(BytesIO(content)) as archive:
        members = [each for each in archive.infolist() if not each.filename.startswith("__MACOSX/")]
        rois = [each for each in members if each.filename.lower().endswith(".roi")]
        if (unpacked := sum(each.file_size for each in rois)) > max(MAX_ZIP_RATIO * len(content), ALWAYS_ALLOWED_BYTES):
            raise InputError(f"it would unpack to {unpacked:,} bytes, far more than ROIs of its size do")
        if members and not rois:
            raise InputError("it is a zip file with no .roi in it: unpack it, and give the files inside")
        for member in rois:
            with archive.open(member) as stream:  # a bounded read unpacks no more than was declared
                yield stream.read(member.file_size)


def _class_of(roi: ImagejRoi, names: Container[str]) -> str | None:
    """Return a ROI's class: its name, or else its group. An export's property `class` counts until it is renamed."""
    first = REPEAT.sub("", roi.name)
    exported = str(roi.properties.get("class", ""))
    if exported and UNSAFE_IN_A_NAME.sub("_", exported) == first:
        return exported
    if DEFAULT_NAME.fullmatch(roi.name):
        return str(roi.group or "") or None
    return first if first in names else roi.name


def _enter(file: FileBuilder, reading: int, roi: ImagejRoi, name: str | None) -> None:
    """Enter one ROI. Each point of several has its own slice, and its counter as its class if they differ in that."""
    attributes = {key: value for key, value in roi.properties.items() if key not in (*SUPPORT, "class")}
    if roi.z_position:
        file.settings["is_hyperstack"] = True
    elif roi.position:
        file.settings["is_stack"] = True
    if roi.c_position:
        attributes[CHANNEL], file.settings["has_channels"] = int(roi.c_position), True
    plane = plane_number(
        max((roi.z_position or roi.position * (not roi.t_position)) - 1, 0), max(roi.t_position - 1, 0)
    )
    is_area = roi.composite or roi.roitype in (*AREAS, ROI_TYPE.RECT, ROI_TYPE.OVAL, ROI_TYPE.POINT)
    if not is_area or roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        file.leave_out(reading, "texts and pictures" if is_area else LINES)
        return
    tag = file.tag(reading, name, attributes, plane)
    left, top, right, bottom = (
        (roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd)
        if roi.subpixelrect
        else (roi.left, roi.top, roi.right, roi.bottom)
    )
    if roi.composite:
        file.rings(tag, list(roi.coordinates(multi=True)))
    elif roi.roitype == ROI_TYPE.RECT:
        file.box(tag, left, top, right, bottom)
    elif roi.roitype == ROI_TYPE.OVAL:
        file.ellipse(tag, [(left + right) / 2, (top + bottom) / 2], [(right - left) / 2, (bottom - top) / 2])
    elif roi.roitype == ROI_TYPE.POINT:
        for at, (x, y) in enumerate(roi.coordinates()):
            counter = f"counter {roi.counters[at]}" if roi.counters is not None and roi.counters.any() else name
            place = 0 if roi.counter_positions is None else int(roi.counter_positions[at])
            file.point(file.tag(reading, counter, attributes, plane_number(place - 1, 0) if place else plane), x, y)
    elif roi.subtype == ROI_SUBTYPE.ROTATED_RECT:
        file.quadrilateral(tag, np.asarray(roi.coordinates(), float))
    else:
        vertices = np.asarray(roi.coordinates(), float)
        file.rings(tag, [_spline_through(vertices) if roi.options & ROI_OPTIONS.SPLINE_FIT else vertices])


def _spline_through(knots: Floats) -> Floats:
    """Return the closed curve that ImageJ shows for a fitted spline, of which a file has only the knots."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([knots, knots[:1]])
    places = np.append(0, np.cumsum(np.hypot(*np.diff(closed, axis=0).T).clip(1e-6) ** 0.5))
    steps = np.linspace(0, places[-1], SPLINE_STEPS * len(knots), endpoint=False)
    return np.asarray(CubicSpline(places, closed, bc_type="periodic")(steps))


def write(output: ShapeOutput) -> bytes:
    """Return the set of one image. The class, the votes and the agreement are each ROI's properties."""
    [(_, items)] = output.by_image()
    content = BytesIO()
    last_plane = output.shapes.plane.max(initial=0)
    settings = output.vocabulary.settings.get("imagej", {})
    is_hyperstack = last_plane >= SLICES_PER_FRAME or "is_hyperstack" in settings
    with ZipFile(content, "w") as archive:
        for number, item in enumerate(items, 1):
            roi = _geometry(item)
            roi.name = f"{UNSAFE_IN_A_NAME.sub('_', item.name)}-{number}" if item.has_class else f"{number:04}"
            roi.properties = ({"class": item.name} if item.has_class else {}) | item.attributes | item.support
            frame, depth = divmod(int(item.shapes.plane[item.row]), SLICES_PER_FRAME)
            if is_hyperstack:
                roi.z_position, roi.t_position = depth + 1, frame + 1
            elif last_plane or "is_stack" in settings:  # a ROI without a position would show on every slice
                roi.position = depth + 1
            if settings.get("has_channels") and isinstance(channel := roi.properties.get(CHANNEL), int):
                roi.c_position = channel
                roi.properties = {key: value for key, value in roi.properties.items() if key != CHANNEL}
            # ImageJ names a ROI after its file, and a fixed date gives the same bytes each time.
            archive.writestr(ZipInfo(f"{roi.name}.roi"), roi.tobytes(), ZIP_DEFLATED)
    return content.getvalue()


def _geometry(item: Item) -> ImagejRoi:
    """Return the ROI of an object's shape. An outline with holes or parts is a composite."""
    rings = [rounded(ring) for ring in item.rings()] or [np.array([item.bounds[:2]])]
    roi = ImagejRoi.frompoints(np.concatenate(rings), name="")
    roi.roitype = ROI_TYPE.POLYGON if item.form else ROI_TYPE.POINT
    roi.options = ROI_OPTIONS.SUB_PIXEL_RESOLUTION
    if item.form == Form.BOX or len(rings) > 1:
        left, top, right, bottom = item.bounds
        roi.roitype = ROI_TYPE.RECT
        roi.n_coordinates, roi.integer_coordinates, roi.subpixel_coordinates = 0, None, None
        roi.right, roi.bottom = round(right), round(bottom)
        roi.xd, roi.yd, roi.widthd, roi.heightd = left, top, right - left, bottom - top
    if len(rings) > 1:
        steps = [np.column_stack([[MOVE_TO] + [LINE_TO] * (len(ring) - 1), ring]) for ring in rings]
        roi.multi_coordinates = np.concatenate([np.append(each, CLOSE) for each in steps]).astype(np.float32)
        roi.shape_roi_size, roi.options = len(roi.multi_coordinates), ROI_OPTIONS.NONE
    return roi
