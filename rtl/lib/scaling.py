"""Shifting a wide sum down to a few bits, and noting whether it fits."""

from amaranth.hdl import Array, Cat, Module, Mux, Value, signed
from amaranth.lib import data

from rtl.lib.pipeline import delay

SCALE_LATENCY = 2


def scaled_layout(bits: int) -> data.StructLayout:
    """A shifted sum. Its sign is true even when it overflows."""
    return data.StructLayout({"value": signed(bits), "overflow": 1})


def scale(m: Module, total: Value, shift: Value, bits: int) -> data.View:
    """``total >> shift``, ``SCALE_LATENCY`` cycles later: by fours, then by ones."""
    sign = total[-1]
    coarse, lost = _shift_step(total[:-1], sign, shift[2:], 4, bits + 2)
    coarse, lost, sign, fine_shift = (delay(m, x) for x in (coarse, lost, sign, shift[:2]))
    fine, lost_now = _shift_step(coarse, sign, fine_shift, 1, bits - 1)
    return scaled_layout(bits)(delay(m, Cat(fine, sign, lost | lost_now)))


def exceeds(bits: Value, sign: Value) -> Value:
    """Whether any of a number's high bits differs from its sign."""
    return Mux(sign, ~bits.all(), bits.any())


def _shift_step(
    bits: Value, sign: Value, amount: Value, unit: int, kept: int
) -> tuple[Value, Value]:
    """The ``kept`` bits from ``amount * unit`` up, and whether any above differ from the sign."""
    starts = range(0, unit << len(amount), unit)
    extended = Cat(bits, sign.replicate(max(starts[-1] + kept - len(bits), 0)))
    windows = [extended[start : start + kept] for start in starts]
    lost = [exceeds(bits[start + kept :], sign) for start in starts]
    return Array(windows)[amount], Array(lost)[amount]
