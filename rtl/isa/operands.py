"""Operands that several engines' commands share.

Every activation is an unsigned byte. A scratchpad word holds one pixel of one *block* of ``lanes``
channels, lowest channel in the lowest byte. Tensors are normally stored as [row][block][column].
"""

from amaranth.hdl import signed
from amaranth.lib import data

ADDRESS_BITS = 16
SHIFT_BITS = 4

CURVE_SEGMENTS = 32
KNOT_BITS = 12
RISE_BITS = 8
"""A curve's knots, and the rise from each to the next, are signed numbers of these widths."""
CURVE_SHIFT_BITS = 3
SEGMENT_BITS = 6
"""Knots lie ``2**SEGMENT_BITS`` steps apart."""
STEP_BITS = 15
"""A curve's argument saturates to a signed number of this width."""

SEGMENT = data.StructLayout({"knot": signed(KNOT_BITS), "rise": signed(RISE_BITS)})
SEGMENT_PAIR = data.ArrayLayout(SEGMENT, 2)
KNOT_WORDS = CURVE_SEGMENTS // SEGMENT_PAIR.length

CURVE = data.StructLayout({"used": 1, "rectify": 1, "offset": signed(11)})
"""An activation function between a sum's shift and its residual. It needs general layers.

A shifted sum ``x`` becomes the value at ``x`` of straight segments, evenly spread about zero and
flat beyond them, plus ``max(x, 0)`` with ``rectify``. That is shifted by the channel's second
shift, and ``offset`` is added. Both roundings are half up. Unless ``used``, all fields are zero.

The command's constants begin with ``KNOT_WORDS`` words, each with a ``SEGMENT_PAIR`` in its low
bits. Each block's channel words are led by one more, with ``CURVE_SHIFT_BITS`` for each lane.
"""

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
        "row_step": 6,
        "column_step": 6,
        "row_dilation": 6,
        "column_dilation": 6,
        "row_jump": ADDRESS_BITS,
        "top": 7,
        "left": 7,
        "bottom": 13,
        "right": 13,
    }
)
"""A kernel slid over ``rows`` x ``columns`` outputs.

Source positions count from the first window's corner, which is where the source view's address
points even when that is padding. Rows ``top`` up to but not including ``bottom``, and likewise
columns ``left`` to ``right``, are real; all else is padding, and is not read.

Outputs lie a ``step`` apart in the source, and a kernel's taps a ``dilation`` apart. So that the
hardware need not multiply, ``row_jump`` is the words from one output row's source to the next's,
and the source view's ``row_stride`` those from one kernel row to the next.
"""

CLAMP = data.StructLayout({"low": 8, "high": 8})
"""Bounds on an output byte, which is how ReLU and ReLU6 are applied."""
