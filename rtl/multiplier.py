"""Pipelined multipliers: an ECP5 DSP block, its portable twin, and one built from logic."""

from typing import Any

from amaranth.hdl import Cat, ClockSignal, Const, Instance, Module, ShapeLike, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.pipeline import delay

MULTIPLIER_LATENCY = 2
DSP_BITS = 18


class Multiplier(wiring.Component):
    """``product = a * b``, ``MULTIPLIER_LATENCY`` cycles later, with no stall.

    With ``dsp``, each operand must fit 18 signed bits. Without, it takes no DSP block on an ECP5.
    A platform says that it is an ECP5 with an ``ecp5_cells`` attribute that is true.
    """

    def __init__(self, a: ShapeLike, b: ShapeLike, *, dsp: bool = True) -> None:
        self._dsp = dsp
        product = (Signal(a) * Signal(b)).shape()
        super().__init__({"a": In(a), "b": In(b), "product": Out(product)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        if not getattr(platform, "ecp5_cells", False):
            product = delay(m, delay(m, self.a) * delay(m, self.b))
        elif self._dsp:
            product = _dsp_block(m, self.a, self.b)
        else:
            product = _adders(m, self.a, self.b)
        m.d.comb += self.product.eq(product)
        return m


def _dsp_block(m: Module, a: Value, b: Value) -> Value:
    # Yosys packs no registers into an ECP5's DSP blocks, so they are instantiated.
    wide_a, wide_b = Signal(signed(DSP_BITS)), Signal(signed(DSP_BITS))
    product = Signal(signed(2 * DSP_BITS))
    m.d.comb += [wide_a.eq(a), wide_b.eq(b)]
    m.submodules.dsp = Instance(
        "MULT18X18D",
        *(("p", f"REG_{name}_CLK", "CLK0") for name in ("INPUTA", "INPUTB", "OUTPUT")),
        *(("i", f"A{n}", bit) for n, bit in enumerate(wide_a)),
        *(("i", f"B{n}", bit) for n, bit in enumerate(wide_b)),
        *(("o", f"P{n}", bit) for n, bit in enumerate(product)),
        *(("i", name, Const(1)) for name in ("CE0", "SIGNEDA", "SIGNEDB")),
        *(("i", name, Const(0)) for name in ("RST0", "SOURCEA", "SOURCEB")),
        i_CLK0=ClockSignal(),
    )
    return product


def _adders(m: Module, a: Value, b: Value) -> Value:
    """Long multiplication: rows are added in pairs, then the pairs are."""
    rows = [a & bit.replicate(len(a)).as_signed() for bit in b]
    rows = [row[: len(a)].as_signed() if a.shape().signed else row[: len(a)] for row in rows]

    def join(low: Value, high: Value, places: int, *, negate: bool = False) -> Value:
        # The low bits pass straight through, so that the adder is no wider than it must be.
        upper = low.shift_right(places)
        total = upper - high if negate else upper + high
        joined = Cat(low[:places], total)
        return joined.as_signed() if total.shape().signed else joined

    if len(rows) % 2:
        raise ValueError("a multiplier built from logic needs an even width for b")
    terms = [
        delay(m, join(rows[n], rows[n + 1], 1, negate=b.shape().signed and n + 2 == len(rows)))
        for n in range(0, len(rows), 2)
    ]
    places = 2
    while len(terms) > 1:
        pairs = [
            join(low, high, places) for low, high in zip(terms[::2], terms[1::2], strict=False)
        ]
        terms, places = pairs + terms[2 * len(pairs) :], 2 * places
    return delay(m, terms[0])
