"""Where a mask's pixels lie: by an affine in medical formats, and by a pixel's size in those of microscopy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from consensus_dask.core.types import Floats, Ints

FLIP_WORLD = np.diag([-1.0, -1, 1, 1])  # between the coordinates of DICOM and ITK (LPS) and NIfTI's (RAS), either way
# For each unit, as OME-Zarr names it: its millimetres, its symbol in OME-TIFF, and other spellings.
UNITS = {
    "picometer": (1e-9, "pm", ()),
    "angstrom": (1e-7, "Å", (r"\u00c5", "å")),
    "nanometer": (1e-6, "nm", ()),
    "micrometer": (1e-3, "µm", ("um", "μm", r"\u00b5m", "micron")),
    "millimeter": (1.0, "mm", ()),
    "centimeter": (10.0, "cm", ()),
    "decimeter": (100.0, "dm", ()),
    "meter": (1e3, "m", ()),
    "kilometer": (1e6, "km", ()),
    "foot": (304.8, "ft", ("feet",)),
    "inch": (25.4, "in", ("inche",)),
}
MILLIMETRES_IN = {unit: row[0] for unit, row in UNITS.items()}


def unit_named(text: object) -> str | None:
    """Return the unit of length that a symbol or a word stands for, or None if it is none, as "pixel" is."""
    word = str(text).strip().lower().removesuffix("s").replace("metre", "meter")
    if text in ("Mm", "Pm"):  # megametres and petametres
        return None
    return next((unit for unit, (_, symbol, others) in UNITS.items() if word in (unit, symbol, *others)), None)


class Axis(NamedTuple):
    """One axis as OME-Zarr has it: a pixel's size, its unit, and the place of the first pixel."""

    scale: float = 1.0
    unit: str | None = None
    origin: float = 0.0


class Grid(NamedTuple):
    """The geometry of a mask. `affine` takes voxel indices to millimetres. A format may lack that and `axes`.

    Without an affine, the origins of `axes` count only if the mask `has_origin`. `aliases` are the affines that other
    programs take the same file to have, and so give to a copy that they save. `space` is DICOM's frame of reference.
    """

    affine: Floats | None = None
    axes: tuple[Axis, ...] = ()
    has_origin: bool = False
    aliases: tuple[Floats, ...] = ()
    space: str | None = None

    @classmethod
    def from_affine(cls, affine: ArrayLike, ndim: int = 3, millimetres: ArrayLike = 1.0) -> Grid:
        """Return the grid of a 4 × 4 affine whose unit has so many `millimetres`, with its voxel sizes."""
        raw = np.asarray(affine, float)
        matrix = raw * np.append(np.broadcast_to(millimetres, 3), 1)[:, None]
        axes = tuple(Axis(size, "millimeter") for size in np.linalg.norm(matrix[:3, :ndim], axis=0).tolist())
        return cls(matrix, axes, aliases=() if np.array_equal(raw, matrix) else (raw,))

    def as_affine(self, ndim: int) -> Floats:
        """Return an affine, for a format that needs one. A size without a unit is taken as it stands."""
        if self.affine is not None:
            return self.affine
        affine = np.eye(4)
        for index, (scale, unit, origin) in enumerate(self.last_axes(ndim)):
            affine[index, [index, 3]] = np.multiply((scale, origin), MILLIMETRES_IN.get(str(unit), 1))
        return affine

    def starting_at(self, index: Ints, ndim: int) -> Grid:
        """Return the grid whose first pixel is the one at an `index` (3,) of this grid."""
        if self.affine is None:
            pairs = zip(self.last_axes(ndim), index.tolist(), strict=False)
            return self._replace(axes=tuple(axis._replace(origin=axis.origin + axis.scale * at) for axis, at in pairs))
        return self._replace(affine=np.column_stack([self.affine[:, :3], self.affine @ [*index, 1]]), aliases=())

    def spacing(self, ndim: int) -> tuple[float, ...]:
        """Return a pixel's size along each axis of a mask, all in the unit of the last axis."""
        axes = self.last_axes(ndim)
        sizes = [abs(axis.scale) for axis in axes]
        if all(axis.unit in MILLIMETRES_IN for axis in axes):
            factors = [MILLIMETRES_IN[str(axis.unit)] for axis in axes]
            sizes = [size * (factor / factors[-1]) for size, factor in zip(sizes, factors, strict=True)]
        return tuple(size if 0 < size < math.inf else 1.0 for size in sizes)

    def last_axes(self, ndim: int) -> tuple[Axis, ...]:
        """Return one axis for each dimension of a mask, with a size of 1 where none is known."""
        return ((Axis(),) * ndim + self.axes)[-ndim:]
