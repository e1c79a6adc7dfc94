"""The table engine: any function from a byte to a byte."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring

from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.table import TABLE, TABLE_CYCLES_PER_WORD, TABLE_ROW_BYTES, TABLE_WORDS
from rtl.lib.counting import count_down
from rtl.lib.gearbox import Gearbox
from rtl.lib.pipeline import Queue, Stage, assign, delay, forward, handshake
from rtl.lib.ports import engine_ports, transfer
from rtl.lib.ram import Ram

ROW = data.ArrayLayout(8, TABLE_ROW_BYTES)
RAM_ROWS = TABLE_WORDS * TABLE_CYCLES_PER_WORD
LOOK_UP_LATENCY = 3
RESULT_DEPTH = 16
"""Half is kept free for what is already in the pipeline, which never stalls."""


class _Cursor:
    """An address that walks along rows of words."""

    def __init__(self, m: Module) -> None:
        self._m = m
        self.address = Signal(ADDRESS_BITS, reset_less=True)
        self._words_left = Signal(signed(TABLE["words"].width + 1), reset_less=True)
        self._rows_left = Signal(signed(TABLE["rows"].width + 1), reset_less=True)
        self.row_ends = self._words_left[-1]
        self.last = self.row_ends & self._rows_left[-1]

    def move(self, first: Value, step: Value, words: Value, rows: Value, *, restart: Value) -> None:
        """Go to the next word, or with ``restart`` to ``first``."""
        m, new_row = self._m, restart | self.row_ends
        m.d.sync += self.address.eq(Mux(restart, first, self.address + Mux(self.row_ends, step, 1)))
        m.d.sync += count_down(self._words_left, words, restart=new_row)
        with m.If(new_row):
            m.d.sync += count_down(self._rows_left, rows, restart=restart)


class TableEngine(wiring.Component):
    """Runs ``TABLE`` commands, half a word a cycle: first the table's, then the source's.

    Each of those bytes has its own copy of the table. A command stays on its stream until it is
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

        part = data.ArrayLayout(8, self._lanes // TABLE_CYCLES_PER_WORD)
        m.submodules.split = split = Gearbox(8 * self._lanes, part.size)
        m.submodules.results = results = Queue(part, RESULT_DEPTH)
        m.submodules.join = join = Gearbox(part.size, 8 * self._lanes)
        self._request(m, start)
        forward(m, self.read.data, split.i)
        m.d.sync += split.o.ready.eq(results.level < RESULT_DEPTH // 2)
        group, arrived = part(delay(m, split.o.payload)), delay(m, transfer(split.o), reset=True)
        self._look_up(m, start, group, arrived, results.i)
        forward(m, results.o, join.i)
        self._write(m, start, join.o)
        return m

    def _request(self, m: Module, start: Value) -> None:
        """Ask for the table, as one short row, and then for the source's rows."""
        command, request = self.command.payload, self.read.address
        cursor = _Cursor(m)
        in_table = Signal()
        restart = start | in_table & cursor.row_ends
        m.d.comb += request.payload.eq(cursor.address)
        with m.If(start | transfer(request)):
            first = Mux(start, command.table, command.source.address)
            words = Mux(start, TABLE_WORDS, command.words)
            cursor.move(first, command.source.step, words, command.rows, restart=restart)
            m.d.sync += in_table.eq(start | in_table & ~cursor.row_ends)
            m.d.sync += request.valid.eq(start | in_table | ~cursor.last)

    def _look_up(self, m: Module, start: Value, group: Any, arrived: Value, results: Any) -> None:
        loaded = Signal(range(RAM_ROWS + 1))
        loading, looking = arrived & ~loaded[-1], arrived & loaded[-1]
        with m.If(start):
            m.d.sync += loaded.eq(0)
        with m.Elif(loading):
            m.d.sync += loaded.eq(loaded + 1)

        m.d.comb += results.valid.eq(delay(m, looking, LOOK_UP_LATENCY, reset=True))
        for n, byte in enumerate(group):
            # Four entries to a row, so that loading takes a quarter of the cycles.
            m.submodules[f"table_{n}"] = table = Ram(ROW.size, RAM_ROWS)
            m.d.comb += table.store(loaded, group, when=loading)
            m.d.comb += [table.read.eq(looking), table.read_address.eq(byte[2:])]
            found = ROW(delay(m, table.read_data))[delay(m, byte[:2], 2)]
            m.d.comb += results.payload[n].eq(delay(m, found))

    def _write(self, m: Module, start: Value, words: Any) -> None:
        """Offer one word while the next is gathered."""
        command, write = self.command.payload, self.write
        cursor = _Cursor(m)
        m.submodules.offer = offer = Stage(8 * self._lanes)
        forward(m, words, offer.i)
        handshake(m, offer.o, write)
        m.d.comb += assign(write.payload, address=cursor.address, data=offer.o.payload)
        with m.If(start | transfer(write)):
            target = command.target
            cursor.move(target.address, target.step, command.words, command.rows, restart=start)
        m.d.sync += self.done.eq(transfer(write) & cursor.last)
