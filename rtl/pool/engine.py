"""The pooling engine's parts, joined."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring

from rtl.isa.pool import POOL
from rtl.lib.pipeline import forward
from rtl.lib.ports import engine_ports, transfer
from rtl.lib.reader import TaggedReader
from rtl.pool.boxes import BoxReader
from rtl.pool.cutter import Cutter
from rtl.pool.fetcher import Fetcher
from rtl.pool.payloads import TAG
from rtl.pool.reducer import Reducer
from rtl.pool.walkers import BinWalker, CellWalker

IN_FLIGHT_BITS = 7
"""Counts more bins than the pipeline and its queues can hold."""


class PoolEngine(wiring.Component):
    """Runs ``POOL`` commands. Max pooling visits a word a cycle, across bins, blocks and boxes.

    While one box is read, the next is cut into bins and the one after is fetched. A command stays
    on its stream until it is done. Without ``general_layers`` there is only RoI max pooling.
    """

    def __init__(self, *, lanes: int, general_layers: bool = True) -> None:
        self._lanes = lanes
        self._general_layers = general_layers
        super().__init__(engine_ports(POOL, lanes=lanes))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        general = self._general_layers
        m.submodules.boxes = boxes = BoxReader(general_layers=general)
        m.submodules.cutter = cutter = Cutter(general_layers=general)
        m.submodules.bins = bins = BinWalker(general_layers=general)
        m.submodules.cells = cells = CellWalker()
        m.submodules.fetcher = fetcher = Fetcher(general_layers=general)
        m.submodules.reader = reader = TaggedReader(TAG, lanes=self._lanes)
        m.submodules.reducer = reducer = Reducer(lanes=self._lanes, general_layers=general)

        for part in (boxes, cutter, bins, fetcher, reducer):
            m.d.comb += part.command.eq(self.command.payload)
        wiring.connect(m, boxes.fetch, fetcher.box)
        wiring.connect(m, reducer.box, boxes.fetched)
        wiring.connect(m, boxes.axis, cutter.axis)
        wiring.connect(m, cutter.box, bins.box)
        m.d.comb += [bins.write.eq(cutter.write), bins.bank.eq(cutter.bank)]
        wiring.connect(m, bins.patch, cells.patch)
        wiring.connect(m, cells.tap, fetcher.tap)
        wiring.connect(m, fetcher.request, reader.i)
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        wiring.connect(m, reader.o, reducer.reply)
        forward(m, reducer.write, self.write)

        closed = Signal(IN_FLIGHT_BITS)
        written = Signal(IN_FLIGHT_BITS)
        m.d.sync += [closed.eq(closed + bins.closed), written.eq(written + transfer(self.write))]
        quiet = boxes.idle & cutter.idle & bins.box.ready & ~bins.closed & (closed == written)

        start = Signal()
        running = Signal()
        m.d.comb += [boxes.start.eq(start), reducer.start.eq(start)]
        m.d.comb += self.command.ready.eq(self.done)
        m.d.sync += [
            start.eq(self.command.valid & ~start & ~running & ~self.done),
            running.eq(start | running & ~quiet),
            self.done.eq(running & quiet),
        ]
        return m
