import random
from types import SimpleNamespace

import pytest
from amaranth.hdl import Fragment, signed, unsigned
from amaranth.sim import Simulator

from rtl.multiplier import MULTIPLIER_LATENCY, Multiplier


def values(shape, rng):
    low = -(1 << shape.width - 1) if shape.signed else 0
    high = low + (1 << shape.width) - 1
    return [low, high, 0, 1, *(rng.randint(low, high) for _ in range(8))]


@pytest.mark.parametrize("ecp5", [False, True])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (signed(9), signed(8)),
        (signed(10), signed(10)),
        (unsigned(8), unsigned(8)),
        (unsigned(8), signed(4)),
    ],
)
def test_products_arrive_after_the_stated_latency(a, b, ecp5):
    rng = random.Random(0)
    pairs = [(x, y) for x in values(a, rng) for y in values(b, rng)]
    multiplier, products = Multiplier(a, b, dsp=False), []

    async def bench(ctx):
        for x, y in pairs + [(0, 0)] * MULTIPLIER_LATENCY:
            products.append(ctx.get(multiplier.product))
            ctx.set(multiplier.a, x)
            ctx.set(multiplier.b, y)
            await ctx.tick()

    simulator = Simulator(Fragment.get(multiplier, SimpleNamespace(ecp5_cells=ecp5)))
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    assert products[MULTIPLIER_LATENCY:] == [x * y for x, y in pairs]
