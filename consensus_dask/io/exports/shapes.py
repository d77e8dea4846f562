"""Writing objects into an export's folder: as one file of all images, or as a file for each."""

from collections.abc import Mapping, Sequence

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.exports.destination import Destination
from consensus_dask.io.exports.folder import InTheWay, Target
from consensus_dask.io.exports.listing import Exported, image_path
from consensus_dask.io.shapes import Memo, load_shape_format, parse_shapes
from consensus_dask.io.shapes.output import ShapeOutput
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.options.formats import ShapeFormat

Written = Exported | InTheWay | str
"""What became of an image's file, or as text why it could not be made."""


def shapes_path(image: str, row: ShapeFormat) -> str:
    """Return where an image's objects go in a format."""
    return row.corpus_path or image_path(image, row.suffixes[0])


def companions(row: ShapeFormat, vocabulary: Vocabulary) -> dict[str, bytes]:
    """Return the other files that a tool needs to take an export in, by their paths."""
    module = load_shape_format(row)
    return module.companions(vocabulary) if hasattr(module, "companions") else {}


def write_companions(row: ShapeFormat, vocabulary: Vocabulary, folder: Destination) -> Vocabulary:
    """Write the `companions`, and return their vocabulary. They come first, since the other files depend on them."""
    if hasattr(module := load_shape_format(row), "continued"):
        vocabulary = module.continued(vocabulary, folder.listing.folder)
    for path, content in companions(row, vocabulary).items():
        if folder.note_outcome(path, folder.target(path).write_file(content)):
            folder.summary.tables.append(path)
    return vocabulary


def write_each_image(output: ShapeOutput, row: ShapeFormat, targets: Sequence[Target]) -> list[Written]:
    """Write a file for each image. An image that the format can't hold fails without stopping the others."""
    reasons, outcomes, memo = output.unwritable(row), list[Written](), Memo()
    for number, target in enumerate(targets):
        try:
            outcomes.append(reasons.get(number) or _write(output.take([number]), row, target, memo))
        except InputError as error:
            outcomes.append(str(error))
    return outcomes


def write_all_images(output: ShapeOutput, row: ShapeFormat, folder: Destination) -> None:
    """Write one file of all images that the format can hold. If any image fails, an existing file is left as it is."""
    target, summary = folder.target(str(row.corpus_path)), folder.summary
    if reasons := output.unwritable(row):
        summary.failures |= {output.images[number].name: reason for number, reason in reasons.items()}
        output = output.take([number for number in range(len(output.images)) if number not in reasons])
    if summary.failures and files.exists(target.url):
        summary.failures[target.path] = f"{target.url} is left as it is, since the new file would lack images"
    elif output.images and folder.note_outcome(target.path, _write(output, row, target, Memo())):
        summary.masks += len(output.images)


def note_written(written: Mapping[str, tuple[Target, Written]], folder: Destination) -> None:
    """Note in the export's list and summary what became of each image's file."""
    for image, (target, outcome) in written.items():
        if isinstance(outcome, str):
            folder.summary.failures[image] = outcome
        else:
            folder.summary.masks += folder.note_outcome(target.path, outcome, image)


def _write(output: ShapeOutput, row: ShapeFormat, target: Target, memo: Memo) -> Exported | InTheWay:
    """Write a file, and note each image's digest as a reader finds it, by which an edit will be known."""
    content = load_shape_format(row).write(output)
    file = parse_shapes(content, target.url, memo)
    digests = {image.name: file.digest(at) for image in output.images if (at := file.find(image.name)) is not None}
    return target._replace(images=digests).write_file(content)
