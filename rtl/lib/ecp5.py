"""The one ECP5 cell that the core instantiates."""

from amaranth.hdl import ClockSignal, Const, Instance, Module, Signal, Value, signed

DSP_BITS = 18


def dsp_product(m: Module, a: Value, b: Value) -> Value:
    """``a * b`` two cycles later. Yosys would leave the block's own registers unused."""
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
