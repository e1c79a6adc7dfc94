"""The ECP5 cells that Yosys does not infer well."""

from amaranth.hdl import Cat, ClockSignal, Const, Instance, Module, Signal, Value, signed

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


def two_bit_product(m: Module, a: Value, b: Value) -> Value:
    """``a * b`` for two bits of ``b``, on one carry chain whose LUTs also gate both rows."""
    subtract = b.shape().signed
    # A cell's generate input is its table with C and D low, so the row on A and B is the one that
    # may be inverted: x - y is computed as ~(~x + y).
    table = sum(((n & 3 == 3) ^ (n >> 2 == 3) ^ subtract) << n for n in range(16))
    cells = len(a) // 2 + 1
    wide, upper = Signal(2 * cells + 1), Signal(2 * cells)
    m.d.comb += wide.eq(a)
    carry: Value = Const(0)
    for cell in range(cells):
        ports = []
        for half, n in enumerate((2 * cell, 2 * cell + 1)):
            inputs = {"A": wide[n + 1], "B": b[0], "C": wide[n], "D": b[1]}
            ports += [("i", f"{name}{half}", bit) for name, bit in inputs.items()]
            ports += [("o", f"S{half}", upper[n]), ("p", f"INJECT1_{half}", "NO")]
            ports += [("p", f"INIT{half}", Const(table, 16))]
        m.submodules += Instance("CCU2C", *ports, i_CIN=carry, o_COUT=(carry := Signal()))
    product = Cat(a[0] & b[0], ~upper if subtract else upper)[: len(a) + 2]
    return product.as_signed() if subtract or a.shape().signed else product
