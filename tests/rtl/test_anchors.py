import random

import pytest
import torch
from amaranth.sim import Simulator

from golden.anchors import anchors
from rtl.anchors import AnchorGenerator

HALVES = torch.tensor([[23, 11], [45, 23], [16, 16]])
ROWS, COLUMNS, STRIDE, ORIGIN, BOUNDS = 4, 5, (17, 13), 6, (80, 50)


def generate(requests, *, clamp=False, stall=0.0):
    """Each request's anchors, with the cycles after it on which they came."""
    generator, rng, answers = AnchorGenerator(), random.Random(0), []

    async def bench(ctx):
        grid = {"shapes": len(HALVES), "row_length": len(HALVES) * COLUMNS, "origin": ORIGIN}
        grid |= {"stride_x": STRIDE[0], "stride_y": STRIDE[1], "clamp": clamp}
        ctx.set(generator.grid, {**grid, "width": BOUNDS[0], "height": BOUNDS[1]})
        ctx.set(generator.table.valid, 1)
        for index, (x, y) in enumerate(HALVES.tolist()):
            ctx.set(generator.table.payload, {"index": index, "halves": {"x": x, "y": y}})
            await ctx.tick()
        ctx.set(generator.table.valid, 0)
        for first, count in requests:
            ctx.set(generator.request.payload, {"first": first, "count": count})
            ctx.set(generator.request.valid, 1)
            await ctx.tick().until(generator.request.ready)
            ctx.set(generator.request.valid, 0)
            answers.append({})
            for cycle in range(1, 1000):
                ctx.set(generator.anchors.ready, ready := rng.random() >= stall)
                if ready and ctx.get(generator.anchors.valid):
                    box = ctx.get(generator.anchors.payload)
                    answers[-1][cycle] = [box.x1, box.y1, box.x2, box.y2]
                if not ctx.get(generator.busy):
                    break
                await ctx.tick()

    simulator = Simulator(generator)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    return answers


def expected(clamp=False):
    return anchors(ROWS, COLUMNS, HALVES, STRIDE, ORIGIN, BOUNDS if clamp else None).tolist()


def test_one_anchor_a_cycle():
    (answer,) = generate([(0, 60)])
    assert list(answer.values()) == expected()
    assert list(answer) == list(range(33, 93))


@pytest.mark.parametrize("clamp", [False, True])
def test_ranges_under_back_pressure(clamp):
    requests = [(0, 60), (14, 17), (7, 0), (44, 16)]
    answers = generate(requests, clamp=clamp, stall=0.5)
    for (first, count), answer in zip(requests, answers, strict=True):
        assert list(answer.values()) == expected(clamp)[first : first + count]


def test_every_anchor_can_be_looked_up():
    answers = generate([(index, 1) for index in range(60)])
    assert [box for answer in answers for box in answer.values()] == expected()
