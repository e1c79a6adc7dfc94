"""The commands and constants of the pointwise and depthwise engines."""

from amaranth.hdl import signed
from amaranth.lib import data

from rtl.isa.operands import ADDRESS_BITS, CLAMP, CURVE, SHIFT_BITS, VIEW, WINDOW

POINTWISE = data.StructLayout(
    {
        "residual": VIEW,
        "add_residual": 1,
        "residual_shift": 2,
        "upsample": 1,
        "odd_row": 1,
        "bytewise": 1,
        "in_pairs": 1,
        "unused": 9,
        "source": VIEW,
        "target": VIEW,
        "window": WINDOW,
        "weights": ADDRESS_BITS,
        "source_blocks": 13,
        "target_blocks": 12,
        "first": 1,
        "last": 1,
        "zero": 8,
        "clamp": CLAMP,
        "curve": CURVE,
    }
)
"""A dense convolution over at most ``accumulator_pixels`` output pixels.

An output is ``clamp(((bias + sum) >> shift) + (residual << residual_shift))``, where ``>>`` floors
and ``sum`` adds, over pairs of neighbouring lanes, ``a0 * w0 + a1 * w1 + w0 * w1``. Padding reads
as ``zero``. The compiler folds the ``w0 * w1`` terms, zero points and rounding into the bias,
modulo 2**32. ``residual_shift`` is at most 2.

From ``weights`` on, each target block has ``POINTWISE_CHANNEL`` for each of its lanes (only if
``first`` or ``last``), then a tile for each kernel row, kernel column and source block, the last
fastest. A tile is one word for each target lane, holding that channel's signed weights.

A sum may be split over consecutive commands of the same outputs, if the accumulators hold the
pixels of all their target blocks. Only the ``first`` starts from the bias. Only the ``last``
writes, and only it may have a curve.

With ``bytewise``, each tile first rotates the sums left by a byte, and an output is the low byte of
its shifted sum, which never overflows. Four such commands write whole sums out, or read them back.

``in_pairs`` needs a core with ``winograd``. The kernel is three columns wide, and the outputs are
whole rows of an even length, with one column of padding at each end; but ``source`` and ``window``
start at the first real column. Each kernel row and source block has three tiles together: the left
column's, the right's and the middle's. Odd columns start from ``odd_bias``. The sum gains other
constant terms, which ``rtl.pointwise.pairing`` sets out.

With ``upsample``, output (y, x) adds residual ((y + odd_row) // 2, x // 2).
"""

POINTWISE_CHANNEL = data.StructLayout(
    {"bias": signed(32), "shift": SHIFT_BITS, "odd_bias": signed(28)}
)

DEPTHWISE = data.StructLayout(
    {
        "source": VIEW,
        "target": VIEW,
        "window": WINDOW,
        "weights": ADDRESS_BITS,
        "channels": ADDRESS_BITS,
        "blocks": 12,
        "zero": 8,
        "clamp": CLAMP,
        "curve": CURVE,
        "target_step": 6,
        "alternate": 1,
        "reduce": 1,
        "product": 1,
    }
)
"""A depthwise convolution: ``clamp((bias + sum((a - zero) * w)) >> shift)``, padding being zero.

From ``weights`` on, each block has one word of signed weights for each kernel row and column. From
``channels`` on, each block has four words: word n holds byte n of each ``DEPTHWISE_CHANNEL``.

The engine takes each kernel row in groups of as many columns as it has *taps*. A kernel has at most
``DEPTHWISE_STEPS`` such groups. A group's columns lie ``column_step`` apart in the source, as do
the windows, and each group starts ``column_dilation`` after the last. With ``alternate``, only
every other window gives an output. Outputs are written ``target_step`` words apart.

With ``product`` the kernel is 2x1, and the word under its first row stands in for its second
weight.

With ``reduce`` the kernel is 1x1 and all of a block's windows add into its one output.
"""

DEPTHWISE_CHANNEL = data.StructLayout({"bias": signed(28), "shift": SHIFT_BITS})
DEPTHWISE_STEPS = 16
