"""The table engine: any function from a byte to a byte."""

from typing import Any

from amaranth.hdl import Module, Signal, Value, signed
from amaranth.lib import data, wiring

from rtl.gearbox import Gearbox
from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.table import TABLE, TABLE_BYTES, TABLE_BYTES_PER_CYCLE
from rtl.pipeline import Queue, delay, forward
from rtl.ports import engine_ports, transfer
from rtl.ram import Ram

GROUP = data.ArrayLayout(8, TABLE_BYTES_PER_CYCLE)
TABLE_GROUPS = TABLE_BYTES // TABLE_BYTES_PER_CYCLE
LOOK_UP_LATENCY = 3
RESULT_DEPTH = 16
"""Half is kept free for what is already in the pipeline, which never stalls."""


class TableEngine(wiring.Component):
    """Runs ``TABLE`` commands, four bytes a cycle: first the table's, then the source's.

    Each of the four bytes has its own copy of the table. A command stays on its stream until it is
    done.
    """

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(engine_ports(TABLE, lanes=lanes))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        start = Signal()
        running = Signal()
        m.d.comb += self.command.ready.eq(self.done)
        m.d.sync += [
            start.eq(self.command.valid & ~start & ~running),
            running.eq(start | running & ~self.done),
        ]

        m.submodules.split = split = Gearbox(8 * self._lanes, GROUP.size)
        m.submodules.results = results = Queue(GROUP.size, RESULT_DEPTH)
        m.submodules.join = join = Gearbox(GROUP.size, 8 * self._lanes)
        self._request(m, start)
        forward(m, self.read.data, split.i)
        m.d.sync += split.o.ready.eq(results.level < RESULT_DEPTH // 2)
        group, arrived = GROUP(delay(m, split.o.payload)), delay(m, transfer(split.o), reset=True)
        self._look_up(m, start, group, arrived, results.i)
        forward(m, results.o, join.i)
        self._write(m, start, join.o)
        return m

    def _request(self, m: Module, start: Value) -> None:
        command, request = self.command.payload, self.read.address
        address = Signal(ADDRESS_BITS, reset_less=True)
        left = Signal(signed(ADDRESS_BITS + 1), reset_less=True)
        source_next = Signal()
        m.d.comb += request.payload.eq(address)
        with m.If(start):
            m.d.sync += [address.eq(command.table), left.eq(TABLE_BYTES // self._lanes - 2)]
            m.d.sync += [request.valid.eq(1), source_next.eq(1)]
        with m.Elif(transfer(request)):
            m.d.sync += [address.eq(address + 1), left.eq(left - 1)]
            with m.If(left[-1]):
                m.d.sync += [address.eq(command.source), left.eq(command.words - 2)]
                m.d.sync += [request.valid.eq(source_next), source_next.eq(0)]

    def _look_up(self, m: Module, start: Value, group: Any, arrived: Value, results: Any) -> None:
        loaded = Signal(range(TABLE_GROUPS + 1))
        loading, looking = arrived & ~loaded[-1], arrived & loaded[-1]
        with m.If(start):
            m.d.sync += loaded.eq(0)
        with m.Elif(loading):
            m.d.sync += loaded.eq(loaded + 1)

        m.d.comb += results.valid.eq(delay(m, looking, LOOK_UP_LATENCY, reset=True))
        for n, byte in enumerate(group):
            # Entries are as wide as a group, so that loading takes a quarter of the cycles.
            m.submodules[f"table_{n}"] = table = Ram(GROUP.size, TABLE_GROUPS)
            m.d.comb += table.store(loaded, group, when=loading)
            m.d.comb += [table.read.eq(looking), table.read_address.eq(byte[2:])]
            found = GROUP(delay(m, table.read_data))[delay(m, byte[:2], 2)]
            m.d.comb += GROUP(results.payload)[n].eq(delay(m, found))

    def _write(self, m: Module, start: Value, words: Any) -> None:
        """Offer one word while the next is gathered."""
        command, write = self.command.payload, self.write
        offered = Signal(write.payload.shape(), reset_less=True)
        left = Signal(signed(ADDRESS_BITS + 1), reset_less=True)
        m.d.comb += [words.ready.eq(~write.valid), write.payload.eq(offered)]
        with m.If(~write.valid):
            m.d.sync += [offered.data.eq(words.payload), write.valid.eq(words.valid)]
        with m.Elif(write.ready):
            m.d.sync += [offered.address.eq(offered.address + 1), left.eq(left - 1)]
            m.d.sync += write.valid.eq(0)
        with m.If(start):
            m.d.sync += [offered.address.eq(command.target), left.eq(command.words - 2)]
        m.d.sync += self.done.eq(transfer(write) & left[-1])
