"""Writing generated files. None replaces a file that exists, since a user may have edited it."""

from io import BytesIO

from PIL import Image

from consensus_dask.core.types import Array
from consensus_dask.io import files


def save_new(url: str, content: bytes) -> None:
    """Write a file, unless there is one."""
    if not files.exists(url):
        files.write(url, content)


def save_new_picture(url: str, pixels: Array) -> None:
    """Write pixels as a PNG file, unless there is one."""
    content = BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    save_new(url, content.getvalue())
