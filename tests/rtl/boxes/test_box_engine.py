import random
from collections import deque

import pytest
import torch
from amaranth.sim import Simulator

from compiler.graph import Shape
from compiler.lowering.boxes import STEPS
from compiler.lowering.layout import Layout, Operand
from compiler.lowering.step import Places
from rtl.boxes import BoxEngine
from rtl.config import LARGE, SMALL
from rtl.isa.encoding import pack
from sim.cases import anchors, nms

LATENCY = 8
DEADLINE = 20_000


def run_alone(case, core, rng, stall):
    """The case's result from the engine, over a scratchpad that starts as noise."""
    (op,) = case.graph.ops
    lanes, memory = core.lanes, bytearray()

    def place(content):
        memory.extend(rng.randbytes(lanes) + content)
        return (len(memory) - len(content)) // lanes

    def operand(layout, content):
        return Operand(place(content), layout.whole, layout.columns)

    shapes = {name: Shape(*value.shape) for name, value in case.inputs.items()}
    layouts = {name: Layout.dense(shape, lanes) for name, shape in shapes.items()}
    step = STEPS[type(op)](op, list(layouts.values()), op.shape(*shapes.values()), core)
    places = Places(
        [operand(layouts[name], layouts[name].pack(case.inputs[name])) for name in step.inputs],
        operand(step.result, rng.randbytes(step.result.words * lanes)),
        place(step.constants()),
        place(rng.randbytes(step.workspace_words * lanes)),
    )
    result = range(places.target.base, places.target.base + step.result.words)
    workspace = range(places.workspace, places.workspace + step.workspace_words)
    engine = BoxEngine(lanes=lanes)

    async def scratchpad(ctx):
        address, words, write = engine.read.address, engine.read.data, engine.write
        replies, cycle = deque(), 0
        async for _, _, asked, wanted, taken, writing, written in ctx.tick().sample(
            address.valid & address.ready,
            address.payload,
            words.valid & words.ready,
            write.valid & write.ready,
            write.payload,
        ):
            cycle += 1
            assert cycle < DEADLINE
            if taken:
                replies.popleft()
            if asked:
                word = memory[wanted * lanes :][:lanes]
                assert len(word) == lanes
                replies.append((cycle + LATENCY, int.from_bytes(word, "little")))
            if writing:
                assert written.address in result or written.address in workspace
                start = written.address * lanes
                memory[start : start + lanes] = bytes(written.data)
            due = bool(replies) and replies[0][0] <= cycle
            ctx.set(words.valid, due)
            ctx.set(words.payload.as_value(), replies[0][1] if due else 0)
            ctx.set(address.ready, rng.random() >= stall)
            ctx.set(write.ready, rng.random() >= stall)

    async def sequencer(ctx):
        for command in step.commands(step.result.whole, places):
            ctx.set(engine.command.payload.as_value(), pack(command.layout, command.fields))
            ctx.set(engine.command.valid, 1)
            await ctx.tick().until(engine.command.ready)
            ctx.set(engine.command.valid, 0)
            await ctx.tick().until(engine.done)

    simulator = Simulator(engine)
    simulator.add_clock(1e-8)
    simulator.add_process(scratchpad)
    simulator.add_testbench(sequencer)
    simulator.run()
    return step.result.unpack(memory[result.start * lanes : result.stop * lanes])


CASES = [anchors.grid(random.Random(0), 2, 3, 3, clamp=True), *nms.small_cases(random.Random(0))]


@pytest.mark.parametrize(("core", "stall"), [(LARGE, 0.0), (SMALL, 0.6)], ids=["wide", "narrow"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_equals_golden(case, core, stall):
    expected = case.graph.golden(case.inputs)[case.graph.outputs[0]]
    assert torch.equal(run_alone(case, core, random.Random(1), stall), expected)
