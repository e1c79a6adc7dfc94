"""How the engine's parts reach the scratchpad and their tables."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.boxes import BOX, BYTE, TABLE_ENTRIES, TABLE_ENTRY
from rtl.isa.operands import ADDRESS_BITS
from rtl.lib.pipeline import Queue, delay
from rtl.lib.ports import read_port, transfer
from rtl.lib.ram import Ram

WORD_BITS = BOX.size
READS_IN_FLIGHT = 8

REPLY = data.StructLayout({"word": WORD_BITS, "upper": WORD_BITS, "byte": 8})
READ = wiring.Signature(
    {"request": Out(stream.Signature(BYTE)), "reply": In(stream.Signature(REPLY))}
)
"""A word, in two halves, and its byte ``lane``. A reply stays a cycle after it is taken."""

WRITE = stream.Signature(data.StructLayout({"address": ADDRESS_BITS, "word": WORD_BITS}))

TABLE_WRITE = data.StructLayout({"valid": 1, "index": range(TABLE_ENTRIES), "entry": TABLE_ENTRY})


def look_up(m: Module, load: data.View, column: Value, index: Value, enable: Value) -> Signal:
    """Entry ``index``, two enabled cycles later, of a table that ``load`` fills from ``column``."""
    m.submodules.table = table = Ram(len(column), TABLE_ENTRIES)
    m.d.comb += table.store(load.index, column, when=load.valid)
    m.d.comb += [table.read.eq(enable), table.read_address.eq(index)]
    with m.If(enable):
        return delay(m, table.read_data)


class Cursor:
    """Asks for one cell's channels in turn. Its next block of ``lanes`` lies ``columns`` on."""

    def __init__(self, m: Module, request: stream.Interface, columns: Value, *, lanes: int) -> None:
        self._m, self._request, self._columns = m, request, columns
        self._at = Signal(BYTE, reset_less=True)
        self._ends_block = self._at.lane[: lanes.bit_length() - 1].all()
        m.d.comb += request.payload.eq(self._at)
        with m.If(request.ready):
            m.d.sync += request.valid.eq(0)

    def ask(self, first: ValueLike, column: Value, *, jump: Value) -> None:
        """For the next channel or, with ``jump``, for the byte ``column`` words past ``first``."""
        at, start = self._at, BYTE(Value.cast(first))
        onward = Mux(jump, column, Mux(self._ends_block, self._columns, 0))
        self._m.d.sync += [
            at.address.eq(Mux(jump, start.address, at.address) + onward),
            at.lane.eq(Mux(jump, start.lane, at.lane + 1)),
            self._request.valid.eq(1),
        ]


class Reader(wiring.Component):
    """Shares one read port, a word every other cycle. Earlier clients go first."""

    def __init__(self, *, lanes: int, clients: int) -> None:
        self._lanes = lanes
        super().__init__({"clients": In(READ).array(clients), "read": Out(read_port(lanes))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        clients, address, words = self.clients, self.read.address, self.read.data
        tag_layout = data.StructLayout({"client": len(clients), "lane": range(self._lanes)})
        m.submodules.tags = tags = Queue(tag_layout, READS_IN_FLIGHT)

        tag, wanted = Signal(tag_layout, reset_less=True), Signal(ADDRESS_BITS, reset_less=True)
        free = ~address.valid & ~tags.i.valid
        m.d.comb += [address.payload.eq(wanted), tags.i.payload.eq(tag)]
        for port in (address, tags.i):
            with m.If(port.ready):
                m.d.sync += port.valid.eq(0)
        with m.If(free):
            for n, client in enumerate(clients):
                with (m.Elif if n else m.If)(client.request.valid):
                    m.d.comb += client.request.ready.eq(1)
                    m.d.sync += [
                        wanted.eq(client.request.payload.address),
                        tag.lane.eq(client.request.payload.lane),
                        tag.client.eq(1 << n),
                        address.valid.eq(1),
                        tags.i.valid.eq(1),
                    ]

        reply, owner = Signal(REPLY, reset_less=True), Signal(len(clients))
        empty = ~owner.any()
        m.d.comb += [words.ready.eq(empty & tags.o.valid), tags.o.ready.eq(empty & words.valid)]
        for n, client in enumerate(clients):
            m.d.comb += [client.reply.payload.eq(reply), client.reply.valid.eq(owner[n])]
            with m.If(client.reply.ready):
                m.d.sync += owner[n].eq(0)
        with m.If(empty):
            m.d.sync += [
                Cat(reply.word, reply.upper).eq(words.payload),
                reply.byte.eq(words.payload[tags.o.payload.lane]),
            ]
        with m.If(transfer(words)):
            m.d.sync += owner.eq(tags.o.payload.client)
        return m
