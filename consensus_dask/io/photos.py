"""The photographs that masks outline."""

from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from consensus_dask.core.types import Array, Shape
from consensus_dask.io import files
from consensus_dask.options.formats import MASK_FORMAT_OF, PHOTO_SUFFIXES, suffix_of

PHOTO_OR_SCAN_SUFFIXES = (*PHOTO_SUFFIXES, *MASK_FORMAT_OF)  # a scan has the format of a mask


def read_photo(url: str, mask_shape: Shape | None) -> Array:
    """Return a photograph turned as viewers show it, unless it then no longer fits the masks' shape."""
    with files.reading(url):
        stored = Image.open(BytesIO(files.read(url)))
        upright = ImageOps.exif_transpose(stored)
        photo = upright if mask_shape in (None, upright.size[::-1]) else stored
        return np.asarray(photo.convert("RGB") if photo.mode in ("P", "LA", "CMYK") else photo)


def photo_size(url: str) -> tuple[int, int] | None:
    """Return the width and height of a photograph as viewers show it, from its header; or None if it is a scan."""
    if suffix_of(url) not in PHOTO_SUFFIXES:
        return None
    with files.reading(url), files.opened(url) as stream:
        try:
            photo = Image.open(stream)
        except Image.DecompressionBombError, UnidentifiedImageError:  # such as a whole slide
            return None
        is_on_its_side = photo.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return (photo.height, photo.width) if is_on_its_side else photo.size
