"""An adder that chooses one of its operands."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value

from rtl.lib.ecp5 import carry_chain


def chosen_sum(
    m: Module, platform: Any, base: Value, choice: Value, x: Value, y: Value, *, bits: int
) -> Value:
    """``base + (x if choice else y)``, as a signed number. On an ECP5 the choice costs nothing."""
    if not getattr(platform, "ecp5_cells", False):
        total = Signal(bits)
        m.d.comb += total.eq(base + Mux(choice, x, y))
        return total.as_signed()
    wide = [Signal(bits) for _ in range(3)]
    m.d.comb += [signal.eq(value) for signal, value in zip(wide, (base, x, y), strict=True)]
    inputs = [(a, choice, c, d) for a, c, d in zip(*wide, strict=True)]
    return carry_chain(m, lambda a, b, c, d: a ^ (c if b else d), inputs, 0).as_signed()
