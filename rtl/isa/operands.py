"""Operands that several engines' commands share.

Every activation is an unsigned byte. A scratchpad word holds one pixel of one *block* of ``lanes``
channels, lowest channel in the lowest byte. Tensors are normally stored as [row][block][column].
"""

from amaranth.lib import data

ADDRESS_BITS = 16
SHIFT_BITS = 4

CURVE_SEGMENTS = 32
KNOT_BITS = 12
RISE_BITS = 8
"""A curve's knots, and the rise from each to the next, are signed numbers of these widths."""
CURVE_SHIFT_BITS = 3

VIEW = data.StructLayout(
    {
        "address": ADDRESS_BITS,
        "row_stride": ADDRESS_BITS,
        "block_stride": ADDRESS_BITS,
        "ring_end": ADDRESS_BITS,
        "ring_size": ADDRESS_BITS,
    }
)
"""Part of a tensor in the scratchpad.

A word lies at ``address + row * row_stride + block * block_stride + column`` modulo 2**16, less
``ring_size`` if that is ``ring_end`` or more. So rows can live in a ring; ``ring_size`` 0 is none.
"""

WINDOW = data.StructLayout(
    {
        "rows": 12,
        "columns": 12,
        "kernel_rows": 4,
        "kernel_columns": 4,
        "stride_two": 1,
        "top": 4,
        "left": 4,
        "bottom": 13,
        "right": 13,
    }
)
"""A kernel slid over ``rows`` x ``columns`` outputs.

Source positions count from the first window's corner, which is where the source view's address
points even when that is padding. Rows ``top`` up to but not including ``bottom``, and likewise
columns ``left`` to ``right``, are real; all else is padding, and is not read.
"""

CLAMP = data.StructLayout({"low": 8, "high": 8})
"""Bounds on an output byte, which is how ReLU and ReLU6 are applied."""
