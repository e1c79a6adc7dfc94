"""Serving the hosts' requests, one frame at a time."""

from typing import Any, NamedTuple

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.clocks import Clocks
from rtl.config import Target
from rtl.io.launcher import RUNS
from rtl.io.link import protocol
from rtl.io.link.ports import SETTINGS, SYMBOLS, Sender
from rtl.io.link.protocol import CRC, HEADER, RECORD, REPORT, STATE, Command, Page, size_bytes
from rtl.io.memory.streams import Reader, Writer, share
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.pipeline import assign, delay, handshake
from rtl.lib.ports import BURST_BEATS, COUNTER_BITS, MEMORY_PORT

SETTLE_CYCLES = 6
"""Enough for a word of a record, or ``busy``, to come back through every register."""
READ_BUFFER_BEATS = 16


def identity(target: Target) -> dict[str, int]:
    """All of an ``IDENTITY`` but the clock."""
    return {
        "version": protocol.VERSION,
        "core": target.core.identity,
        "memory_bytes": target.memory.size_bytes,
        "name": int.from_bytes(target.name.encode()[: protocol.NAME_BYTES], "little"),
    }


class _Verdict(NamedTuple):
    asks: dict[Command, Value]
    ordered: Value
    stale: Value
    refused: Value


class Commands(wiring.Component):
    """A write is in memory before its reply ends, and the core may be running all the while.

    Requests wait for ``begin``, so no host hears of a clock that the board may yet give up.
    """

    begin: In(1)
    slow: In(1)
    request: In(SYMBOLS)
    remote: In(1)
    reply: Out(SYMBOLS)
    memory: Out(MEMORY_PORT)
    runs: Out(RUNS)
    settings: Out(SETTINGS)
    report: In(REPORT)
    bus_step: Out(stream.Signature(protocol.BUS_STEP))
    bus_level: In(1)

    def __init__(self, target: Target, clocks: Clocks) -> None:
        self._target, self._clocks = target, clocks
        super().__init__()

    def _identity(self, m: Module) -> Value:
        found = Signal(protocol.IDENTITY)
        clock_hz = self._clocks.follow(m, self.slow, round)
        m.d.comb += assign(found, **identity(self._target), clock_hz=clock_hz)
        return found.as_value()

    def _judge(self, m: Module, header: Any, state: Any) -> _Verdict:
        asks = {command: delay(m, header.command == command) for command in Command}
        ordered = Cat(asks[command] for command in protocol.ORDERED).any()
        stale = delay(m, ordered & delay(m, (header.tag + ~state.latest)[protocol.TAG_BITS - 1]))
        new_run = delay(m, header.run != state.run)
        too_long = delay(m, header.beats > protocol.BLOCK_BYTES // BEAT_BYTES)
        pairs = delay(m, header.address[:2] == Page.NETWORK)
        refused = (
            ~Cat(asks.values()).any()
            | asks[Command.READ] & too_long
            | asks[Command.START] & new_run & self.runs.order.valid
            | asks[Command.SET] & pairs & self.remote
        )
        asks[Command.START] &= new_run
        return _Verdict(asks, ordered, stale, delay(m, refused))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.reader = reader = Reader(word_bits=8, buffer=READ_BUFFER_BEATS)
        m.submodules.writer = writer = Writer(burst=BURST_BEATS)
        m.submodules.checksum = checksum = CRC.create()
        share(m, reader, writer, self.memory)
        request, runs, order = self.request, self.runs, self.runs.order
        header, state, report = Signal(HEADER, reset_less=True), Signal(STATE), Signal(REPORT)
        index, settling = Signal(range(size_bytes(RECORD) + 1)), Signal(SETTLE_CYCLES)
        obeyed, recited, last = Signal(), Signal(8), Signal()
        asks, ordered, stale, refused = self._judge(m, header, state)
        send, settled, end = Sender(m, self.reply), ~settling[0], request.payload.end

        m.d.comb += [
            writer.address.eq(header.address),
            writer.i.payload.eq(request.payload),
            *assign(reader.i.payload, address=header.address, beats=header.beats),
            self.bus_step.payload.eq(request.payload.byte),
            runs.odd.eq(header.run[0]),
            runs.word_index.eq(index // (COUNTER_BITS // 8)),
        ]
        m.d.sync += [
            settling.eq(settling >> 1),
            checksum.data.eq(reader.o.payload),
            self.settings.byte.eq(request.payload.byte),
            *(pulse.eq(0) for pulse in (checksum.valid, checksum.start, self.settings.pages)),
        ]
        with m.If(order.ready):
            m.d.sync += order.valid.eq(0)

        def go(name: str) -> None:
            m.d.sync += [index.eq(0), settling.eq(-1)]
            m.next = name

        def recite(name: str, value: Value, length: int, *, then: str = "state") -> None:
            """A state that sends ``length`` bytes, going round ``value`` as often as that takes."""
            places = (len(value) // 8 - 1).bit_length()
            with m.State(name):
                m.d.sync += recited.eq(delay(m, value.word_select(index[:places], 8)))
                m.d.sync += last.eq(index == length - 1)
                with m.If(send.room & settled):
                    send(recited)
                    m.d.sync += [index.eq(index + 1), settling.eq(-1)]
                    with m.If(last):
                        go(then)

        def choose(choices: dict[Command, str]) -> None:
            for command, name in choices.items():
                with m.If(asks[command] & obeyed):
                    m.next = name

        own_identity = self._identity(m)
        with m.FSM():
            with m.State("waiting"), m.If(self.begin):
                m.next = "header"
            with m.State("header"):
                m.d.comb += request.ready.eq(send.room)
                with m.If(request.valid & send.room):
                    m.d.sync += header.eq(Cat(header.as_value()[8:], request.payload.byte))
                    m.d.sync += index.eq(index + 1)
                    send(request.payload.byte, end=end)
                    with m.If(end):
                        m.d.sync += index.eq(0)
                    with m.Elif(index[:4] == size_bytes(HEADER) - 1):
                        go("judge")
            with m.State("judge"), m.If(settled):
                m.d.sync += [state.refused.eq(refused), state.stale.eq(stale)]
                m.d.sync += obeyed.eq(~refused & ~stale)
                m.next = "begin"
            with m.State("begin"):
                with m.If(obeyed & ordered):
                    m.d.sync += state.latest.eq(header.tag)
                with m.If(obeyed & asks[Command.START]):
                    m.d.sync += [state.run.eq(header.run), order.payload.entry.eq(header.address)]
                    m.d.sync += [order.payload.run.eq(header.run), order.valid.eq(1)]
                go("data")
                choose({Command.WRITE: "write", Command.PINS: "pins"})
            with m.State("write"):
                handshake(m, request, writer.i)
                with m.If(request.valid & writer.i.ready & end):
                    m.next = "sample"
            with m.State("pins"), m.If(request.valid & send.room):
                m.d.comb += [self.bus_step.valid.eq(~end), request.ready.eq(self.bus_step.ready)]
                with m.If(end):
                    m.next = "data"
                with m.Elif(self.bus_step.ready):
                    send(self.bus_level)
            with m.State("data"):
                m.d.comb += request.ready.eq(1)
                with m.If(request.valid & end):
                    m.next = "sample"
                with m.Elif(request.valid & obeyed & asks[Command.SET]):
                    m.d.sync += self.settings.pages.eq(1 << header.address[:2])
            with m.State("sample"), m.If(settled):
                m.d.sync += [state.busy.eq(runs.busy), state.finished.eq(runs.finished)]
                m.d.sync += report.eq(self.report)
                go("state")
                choose(
                    {c: c.name.lower() for c in (Command.IDENTIFY, Command.RECORD, Command.REPORT)}
                    | {Command.READ: "seek", Command.CHECKSUM: "seek"}
                )
            with m.State("seek"):
                m.d.comb += reader.i.valid.eq(1)
                m.d.sync += checksum.start.eq(1)
                choose({Command.READ: "read", Command.CHECKSUM: "sum"})
            with m.State("read"):
                m.d.comb += reader.o.ready.eq(send.room)
                with m.If(reader.o.valid & send.room):
                    send(reader.o.payload)
                with m.If(reader.idle):
                    go("state")
            with m.State("sum"):
                m.d.comb += reader.o.ready.eq(1)
                m.d.sync += checksum.valid.eq(reader.o.valid)
                with m.If(reader.idle):
                    go("checksum")
            recite("identify", own_identity, size_bytes(protocol.IDENTITY))
            recite("record", runs.word, size_bytes(RECORD))
            recite("report", report.as_value(), size_bytes(REPORT))
            recite("checksum", checksum.crc, protocol.CRC_BYTES)
            recite("state", state.as_value(), size_bytes(STATE), then="end")
            with m.State("end"), m.If(send.room):
                send(end=1)
                m.next = "header"
        return m
