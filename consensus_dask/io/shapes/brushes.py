"""Label Studio's run-length encoding of a brush: the bytes of an RGBA picture, row by row, packed into bits.

The header has the number of bytes (32 bits), the bits of a value less one (5), and four widths of a length less one
(4 each). Then each run has a bit that says whether one value repeats, which of the widths its length has (2 bits), its
length less one, and its value or values.
"""

from collections.abc import Sequence

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.objects.geometry.pixels import Size, run_lengths_of, trace_run_lengths

CHANNELS = 4
MAX_RUN = 2**16  # bytes, since a length is written in 16 bits


def decode_brush(encoded: Sequence[int], size: Size) -> list[Floats]:
    """Return the rings round the pixels of a brush that are not transparent."""
    width, height = size
    bits = np.unpackbits(np.array(encoded, np.uint8))
    switches = _alpha_switches(bits, CHANNELS * width * height)
    if not len(switches):
        raise InputError(f"its brush does not cover its image of {width} × {height}")
    # The runs go along the rows, so they are those of the transposed picture.
    return [ring[::-1, ::-1] for ring in trace_run_lengths(np.diff(switches), (height, width))]


def encode_brush(rings: Sequence[Floats], size: Size) -> list[int]:
    """Return the brush that covers the pixels within some rings."""
    width, height = size
    if CHANNELS * width * height >= 2**32:
        raise InputError(f"at {width} × {height}, an image is too large for Label Studio's brushes")
    words = [f"{CHANNELS * width * height:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"]
    for at, pixels in enumerate(run_lengths_of([ring[:, ::-1] for ring in rings], (height, width)).tolist()):
        for left in range(CHANNELS * pixels, 0, -MAX_RUN):
            words.append(f"111{min(left, MAX_RUN) - 1:016b}{255 * (at % 2):08b}")
    encoded: list[int] = np.packbits(np.frombuffer("".join(words).encode(), np.uint8) - ord("0")).tolist()
    return encoded


@kernel
def _number(bits: Array, first: int, n_bits: int) -> int:
    """Return the number in some bits, the highest first. Bits past the end count as 0."""
    number = 0
    for at in range(first, first + n_bits):
        number = 2 * number + (int(bits[at]) if at < len(bits) else 0)
    return number


@kernel
def _alpha_switches(bits: Array, n_bytes: int) -> Ints:
    """Return 0, each pixel at which transparency begins or ends, and the number of pixels.

    The result is empty unless the header and the runs both come to `n_bytes`.
    """
    switches, n_switches = np.zeros(len(bits) + 2, np.int64), 1
    value_bits, at, done = _number(bits, 32, 5) + 1, 53, 0
    while done < n_bytes and at < len(bits):
        repeats, length_bits = bits[at], _number(bits, 37 + 4 * _number(bits, at + 1, 2), 4) + 1
        stop = min(done + _number(bits, at + 3, length_bits) + 1, n_bytes)
        at += 3 + length_bits
        while done < stop and at < len(bits):
            end, is_opaque = stop if repeats else done + 1, _number(bits, at, value_bits) > 0
            if end // CHANNELS > done // CHANNELS and is_opaque == (n_switches % 2 == 1):  # it holds a pixel's alpha
                switches[n_switches] = done // CHANNELS
                n_switches += 1
            at, done = at + value_bits, end
    switches[n_switches] = n_bytes // CHANNELS
    return switches[: n_switches + 1 if done == n_bytes == _number(bits, 0, 32) else 0]
