"""Running one op on one engine in Amaranth's simulator, against a scratchpad made of a dict."""

import random
from collections import deque

from amaranth.hdl import Value
from amaranth.sim import Simulator

from compiler.graph import Shape
from compiler.lowering.layout import Layout, Operand, Region, cut
from compiler.lowering.step import Places
from rtl.isa.encoding import pack

READ_LATENCY = 8
CYCLE_LIMIT = 200_000


class Bench:
    """A read of a word that holds nothing fails, and so does a second write to any word."""

    def __init__(self, engine, steps, core, *, stall=0.0):
        self.engine, self.steps, self.core, self.stall = engine, steps, core, stall
        self.rng = random.Random(0)

    def run(self, op, *values, ring_rows=0):
        """The op's result. With ``ring_rows``, it is made in bands, with its rows in rings."""
        lanes, shapes = self.core.lanes, [Shape(*value.shape) for value in values]
        layouts = [Layout.dense(shape, lanes) for shape in shapes]
        step = self.steps[type(op)](op, layouts, op.shape(*shapes), self.core)
        result, content, self.cycles = step.result, b"", 0
        for rows in cut(range(result.rows), ring_rows or result.rows):
            tile = Region(rows, range(result.blocks))
            self.memory, self.free = {}, 1000
            constants = self._reserve(step.constant_words)
            self._store(range(constants, self.free), step.constants())
            sources = []
            for layout, value, need in zip(layouts, values, step.needs(tile), strict=True):
                source, addresses = self._place(layout, need, bool(ring_rows), step.allows_gaps)
                self._store(addresses, layout.pack(value[:, need.rows]))
                sources.append(source)
            target, addresses = self._place(result, tile, bool(ring_rows), step.allows_gaps)
            self.commands = list(step.commands(tile, Places(sources, target, constants, 0)))
            self.written = {}
            simulator = Simulator(self.engine)
            simulator.add_clock(1e-8)
            simulator.add_testbench(self._serve)
            simulator.run()
            assert sorted(self.written) == sorted(addresses)
            content += b"".join(self.written[a].to_bytes(lanes, "little") for a in addresses)
        return result.unpack(content)

    def _reserve(self, words):
        self.free += words + 7
        return self.free - words

    def _place(self, layout, region, ring, gaps):
        ring &= region != layout.whole
        rows = range(len(region.rows) + 1) if ring else region.rows
        gap = self.rng.randrange(4) if gaps else 0
        base = self._reserve(len(rows) * (layout.row_words + gap))
        operand = Operand(base, Region(rows, region.blocks), layout.columns, ring, gap)
        words = range(layout.row_words)
        return operand, [operand.address(row) + word for row in region.rows for word in words]

    def _store(self, addresses, content):
        lanes = self.core.lanes
        for n, address in enumerate(addresses):
            self.memory[address] = int.from_bytes(content[n * lanes : (n + 1) * lanes], "little")

    async def _serve(self, ctx):
        command, read, write = self.engine.command, self.engine.read, self.engine.write
        waiting, unfinished, replies = deque(self.commands), len(self.commands), deque()
        for cycle in range(CYCLE_LIMIT):
            ctx.set(command.valid, bool(waiting))
            if waiting:
                ctx.set(Value.cast(command.payload), pack(waiting[0].layout, waiting[0].fields))
            ctx.set(read.address.ready, self.rng.random() >= self.stall)
            ctx.set(write.ready, self.rng.random() >= self.stall)
            replying = bool(replies) and replies[0][0] <= cycle
            ctx.set(read.data.valid, replying)
            ctx.set(Value.cast(read.data.payload), replies[0][1] if replying else -1)

            if ctx.get(command.ready) and waiting:
                waiting.popleft()
            if replying and ctx.get(read.data.ready):
                replies.popleft()
            if ctx.get(read.address.valid) and ctx.get(read.address.ready):
                word = self.memory[ctx.get(read.address.payload)]
                late = self.rng.randrange(20) if self.rng.random() < self.stall / 4 else 0
                replies.append((cycle + READ_LATENCY + late, word))
            if ctx.get(write.valid) and ctx.get(write.ready):
                address = ctx.get(write.payload.address)
                assert address not in self.written
                self.written[address] = ctx.get(Value.cast(write.payload.data))
            unfinished -= ctx.get(self.engine.done)
            await ctx.tick()
            if not unfinished:
                assert not replies
                self.cycles += cycle
                return
        raise AssertionError("the engine hung")
