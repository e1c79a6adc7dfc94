"""Serving the host's requests, one frame at a time."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.config import Target
from rtl.io.link import protocol
from rtl.io.link.access import ByteAccess
from rtl.io.link.framing import SYMBOL
from rtl.io.link.protocol import CRC, CRC_BYTES, HEADER, IDENTITY, STATE, Command, size_bytes
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.pipeline import delay
from rtl.lib.ports import CONTROL_PORT, COUNTER_BITS, COUNTERS, MEMORY_PORT

SETTLE_CYCLES = 8
"""Enough for a counter, or ``busy``, to come back from the core through every register."""
NEEDS_MEMORY = (Command.WRITE, Command.READ, Command.CHECKSUM, Command.START)


class Commands(wiring.Component):
    """Uses ``memory`` only while the core is idle, and leaves it quiet before it replies."""

    request: In(stream.Signature(SYMBOL))
    reply: Out(stream.Signature(SYMBOL))
    memory: Out(MEMORY_PORT)
    control: Out(CONTROL_PORT)

    def __init__(self, target: Target, *, clock_hz: float) -> None:
        self._address_bits = (target.memory.size_bytes // BEAT_BYTES - 1).bit_length()
        self._identity = IDENTITY.const(
            {
                "version": protocol.VERSION,
                "core": target.core.identity,
                "memory_bytes": target.memory.size_bytes,
                "clock_hz": round(clock_hz),
                "name": int.from_bytes(target.name.encode()[: protocol.NAME_BYTES], "little"),
            }
        )
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.access = access = ByteAccess(address_bits=self._address_bits)
        m.submodules.checksum = checksum = CRC.create()
        wiring.connect(m, access.memory, wiring.flipped(self.memory))
        request, reply, control = self.request, self.reply, self.control
        header, state = Signal(HEADER, reset_less=True), Signal(STATE)
        index = Signal(range(size_bytes(COUNTERS) + 1))
        settling = Signal(SETTLE_CYCLES)
        asks = {command: delay(m, header.command == command) for command in Command}
        new_run = delay(m, header.run != state.run)

        m.d.comb += [
            access.address.eq(header.address),
            control.entry.eq(header.address),
            control.counter_index.eq(index // (COUNTER_BITS // 8)),
            checksum.start.eq(access.seek),
        ]
        m.d.sync += [
            state.status.eq(control.status),
            state.busy.eq(control.busy),
            settling.eq(settling >> 1),
            checksum.data.eq(access.o.payload),
            *(pulse.eq(0) for pulse in (checksum.valid, access.seek, control.start)),
        ]
        with m.If(asks[Command.READ] | asks[Command.CHECKSUM]):
            m.d.comb += access.beats.eq(header.beats)
        with m.If(reply.ready):
            m.d.sync += reply.valid.eq(0)
        room, settled = ~reply.valid, ~settling[0]

        def send(byte: Any, *, end: Any = 0) -> None:
            m.d.sync += [reply.valid.eq(1), reply.payload.byte.eq(byte), reply.payload.end.eq(end)]

        def go(name: str) -> None:
            m.d.sync += [index.eq(0), settling.eq(-1)]
            m.next = name

        def recite(value: Value, length: int, *, then: str) -> None:
            """Send ``length`` bytes, going round ``value`` as often as that takes."""
            places = (len(value) // 8 - 1).bit_length()
            byte = delay(m, value.word_select(index[:places], 8))
            last = delay(m, index == length - 1)
            with m.If(room & settled):
                send(byte)
                m.d.sync += [index.eq(index + 1), settling.eq(-1)]
                with m.If(last):
                    go(then)

        with m.FSM():
            with m.State("header"):
                m.d.comb += request.ready.eq(room)
                with m.If(request.valid & room):
                    m.d.sync += header.eq(Cat(header.as_value()[8:], request.payload.byte))
                    m.d.sync += index.eq(index + 1)
                    send(request.payload.byte, end=request.payload.end)
                    with m.If(request.payload.end):
                        m.d.sync += index.eq(0)
                    with m.Elif(index == size_bytes(HEADER) - 1):
                        go("decode")
            with m.State("decode"):
                needs_memory = Cat(asks[command] for command in NEEDS_MEMORY).any()
                refused = ~Cat(asks.values()).any() | needs_memory & state.busy
                with m.If(settled):
                    m.d.sync += state.refused.eq(refused)
                    m.next = "seek"
            with m.State("seek"):
                m.d.sync += access.seek.eq(~state.refused)
                go("data")
            with m.State("data"):
                m.d.comb += access.i.payload.eq(request.payload.byte)
                with m.If(settled):
                    m.d.comb += request.ready.eq(access.i.ready)
                    with m.If(request.valid & ~request.payload.end):
                        m.d.comb += access.i.valid.eq(asks[Command.WRITE] & ~state.refused)
                    with m.Elif(request.valid & access.i.ready):
                        m.next = "dispatch"
            with m.State("dispatch"):
                go("state")
                with m.If(~state.refused):
                    for command in Command.IDENTIFY, Command.COUNTERS, Command.READ:
                        with m.If(asks[command]):
                            m.next = command.name.lower()
                    with m.If(asks[Command.CHECKSUM]):
                        m.next = "sum"
                    with m.If(asks[Command.START]):
                        m.d.sync += [control.start.eq(new_run), state.run.eq(header.run)]
            with m.State("identify"):
                recite(Value.cast(self._identity), size_bytes(IDENTITY), then="state")
            with m.State("counters"):
                recite(control.counter, size_bytes(COUNTERS), then="state")
            with m.State("read"):
                m.d.comb += access.o.ready.eq(room)
                with m.If(access.o.valid & room):
                    send(access.o.payload)
                with m.If(access.idle):
                    go("state")
            with m.State("sum"):
                m.d.comb += access.o.ready.eq(1)
                m.d.sync += checksum.valid.eq(access.o.valid)
                with m.If(access.idle):
                    go("checksum")
            with m.State("checksum"):
                recite(checksum.crc, CRC_BYTES, then="state")
            with m.State("state"):
                recite(state.as_value(), size_bytes(STATE), then="end")
            with m.State("end"), m.If(room):
                send(0, end=1)
                m.next = "header"
        return m
