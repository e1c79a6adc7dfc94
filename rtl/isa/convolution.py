"""The commands and constants of the pointwise and depthwise engines."""

from amaranth.hdl import signed
from amaranth.lib import data

from rtl.isa.operands import ADDRESS_BITS, CLAMP, SHIFT_BITS, VIEW, WINDOW

POINTWISE = data.StructLayout(
    {
        "source": VIEW,
        "target": VIEW,
        "residual": VIEW,
        "window": WINDOW,
        "weights": ADDRESS_BITS,
        "source_blocks": 13,
        "target_blocks": 12,
        "first": 1,
        "last": 1,
        "zero": 8,
        "clamp": CLAMP,
        "add_residual": 1,
        "residual_shift": 2,
        "upsample": 1,
        "odd_row": 1,
    }
)
"""A dense convolution over at most ``accumulator_pixels`` output pixels.

An output is ``clamp(((bias + sum) >> shift) + (residual << residual_shift))``, where ``>>`` floors
and ``sum`` adds, over pairs of neighbouring lanes, ``a0 * w0 + a1 * w1 + w0 * w1``. Padding reads
as ``zero``. The compiler folds the ``w0 * w1`` terms, zero points and rounding into the bias,
modulo 2**32. ``residual_shift`` is at most 2.

From ``weights`` on, each target block has ``POINTWISE_CHANNEL`` for each of its lanes (only if
``first``), then a tile for each kernel row, kernel column and source block, the last fastest. A
tile is one word for each target lane, holding that channel's signed weights.

A sum too long for the scratchpad is split over consecutive commands of one target block:
only the ``first`` starts from the bias, and only the ``last`` writes.

With ``upsample``, output (y, x) adds residual ((y + odd_row) // 2, x // 2).
"""

POINTWISE_CHANNEL = data.StructLayout({"bias": signed(32), "shift": SHIFT_BITS, "unused": 28})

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
        "reduce": 1,
    }
)
"""A depthwise convolution: ``clamp((bias + sum((a - zero) * w)) >> shift)``, padding being zero.

From ``weights`` on, each block has one word of signed weights for each kernel row and column. From
``channels`` on, each block has four words: word n holds byte n of each ``DEPTHWISE_CHANNEL``.
``kernel_rows * ceil(kernel_columns / DEPTHWISE_TAPS)`` is at most ``DEPTHWISE_STEPS``.

With ``reduce`` the kernel is 1x1 and all of a block's windows add into its one output.
"""

DEPTHWISE_CHANNEL = data.StructLayout({"bias": signed(28), "shift": SHIFT_BITS})
DEPTHWISE_STEPS = 16
DEPTHWISE_TAPS = 3
"""Kernel columns that the engine multiplies at once, in every lane."""
