"""The two ECP5 cells that the core instantiates."""

from collections.abc import Callable, Sequence

from amaranth.hdl import ClockSignal, Const, Instance, Module, Signal, Value, signed

DSP_BITS = 18


def dsp_product(m: Module, a: Value, b: Value) -> Value:
    """``a * b`` two cycles later. Yosys would leave the block's own registers unused.

    Operands take the highest inputs, since zeros below them need no wires and a copied sign does.
    """
    spare_a, spare_b = (DSP_BITS - len(x) - (not x.shape().signed) for x in (a, b))
    wide_a, wide_b = Signal(signed(DSP_BITS)), Signal(signed(DSP_BITS))
    product = Signal(signed(2 * DSP_BITS))
    m.d.comb += [wide_a.eq(a.shift_left(spare_a)), wide_b.eq(b.shift_left(spare_b))]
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
    return product.shift_right(spare_a + spare_b)


def gated_sum(m: Module, x: Value, use_x: Value, y: Value, use_y: Value, *, less: bool) -> Value:
    """``x * use_x + y * use_y``, or with ``less`` the second less the first, in as many bits."""
    inputs = [(a, use_x, c, use_y) for a, c in zip(x, y, strict=True)]
    return carry_chain(m, lambda a, b, c, d: a & b ^ c & d ^ less, inputs, less)


def carry_chain(
    m: Module, differ: Callable[..., int], inputs: Sequence[Sequence[Value]], carry_in: int
) -> Value:
    """A sum. ``differ`` says, from each place's four ``inputs``, whether its two bits differ.

    A carry cell's own tables have room for gates, which Yosys would put in as many LUTs again.
    The cell takes its carry from inputs A and B, as the table is when C and D are low.
    """
    table = sum(differ(*(n >> pin & 1 for pin in range(4))) << n for n in range(16))
    total, carry = Signal(len(inputs) + len(inputs) % 2), Const(carry_in, 1)
    for low in range(0, len(inputs), 2):
        pins: dict[str, Value] = {}
        for half, bit in enumerate((low, min(low + 1, len(inputs) - 1))):
            gates = zip("ABCD", inputs[bit], strict=True)
            pins |= {f"i_{pin}{half}": value for pin, value in gates}
            pins[f"o_S{half}"] = total[low + half]
        following = Signal()
        m.submodules += Instance(
            "CCU2C",
            *(("p", f"INIT{half}", Const(table, 16)) for half in range(2)),
            *(("p", f"INJECT1_{half}", "NO") for half in range(2)),
            i_CIN=carry,
            o_COUT=following,
            **pins,
        )
        carry = following
    return total[: len(inputs)]
