"""Pipelined multipliers: an ECP5 DSP block, its portable twin, and one built from logic."""

from collections.abc import Callable
from functools import partial
from typing import Any

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.lib.ecp5 import dsp_product, gated_sum
from rtl.lib.pipeline import delay

MULTIPLIER_LATENCY = 2


class Multiplier(wiring.Component):
    """``product = a * b``, ``MULTIPLIER_LATENCY`` cycles later, with no stall.

    With ``dsp``, each operand must fit 18 signed bits. Without, it takes no DSP block on an ECP5.
    A platform says that it is an ECP5 with an ``ecp5_cells`` attribute that is true. Elsewhere the
    tools choose, unless the product is not to be ``inferred``, which also leaves it in logic.
    """

    def __init__(
        self, a: ShapeLike, b: ShapeLike, *, dsp: bool = True, inferred: bool = True
    ) -> None:
        self._dsp, self._inferred = dsp, inferred
        product = (Signal(a) * Signal(b)).shape()
        super().__init__({"a": In(a), "b": In(b), "product": Out(product)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        a, b = self.a, self.b
        if getattr(platform, "ecp5_cells", False):
            product = dsp_product(m, a, b) if self._dsp else _adders(m, a, b, partial(_two_rows, m))
        elif self._inferred:
            product = delay(m, delay(m, a) * delay(m, b))
        else:
            product = _adders(m, a, b, _portable_rows)
        m.d.comb += self.product.eq(product)
        return m


def _adders(m: Module, a: Value, b: Value, row: Callable[[Value, Value], Value]) -> Value:
    """Long multiplication, two bits of ``b`` to a row."""
    if len(b) % 2:
        b = Cat(b, b[-1]).as_signed() if b.shape().signed else Cat(b, 0)
    digits = [b[n : n + 2] for n in range(0, len(b), 2)]
    if b.shape().signed:
        digits[-1] = digits[-1].as_signed()
    rows = [delay(m, row(a, digit)) for digit in digits]
    return delay(m, _add_rows(rows, len(a) + len(b)))


def _two_rows(m: Module, a: Value, digit: Value) -> Value:
    wide = Cat(a, (a[-1] & a.shape().signed).replicate(2))
    upper = gated_sum(m, wide[:-1], digit[1], wide[1:], digit[0], less=digit.shape().signed)
    rows = Cat(a[0] & digit[0], upper)
    return rows.as_signed() if a.shape().signed or digit.shape().signed else rows


def _portable_rows(a: Value, digit: Value) -> Value:
    low, high = Mux(digit[0], a, 0), Mux(digit[1], a, 0).shift_left(1)
    return low - high if digit.shape().signed else low + high


def _add_rows(rows: list[Value], bits: int) -> Value:
    """The sum of rows that lie two places apart, which fits in ``bits``."""
    if len(rows) == 1:
        return rows[0]
    half = len(rows) // 2
    low = _add_rows(rows[:half], bits - 2 * (len(rows) - half))
    high = _add_rows(rows[half:], bits - 2 * half)
    # The low bits pass straight through, so that the adder is no wider than it must be.
    upper = low.shift_right(2 * half) + high
    total = Cat(low[: 2 * half], upper)[:bits]
    return total.as_signed() if upper.shape().signed else total
