"""A frame is drafted in memory, since its header needs its length, then sent without a pause."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.ethernet.packets import POSITION_BITS, SHORTEST_FRAME
from rtl.io.link.frames import Sealer
from rtl.io.link.ports import SYMBOLS, Sender
from rtl.lib.pipeline import delay
from rtl.lib.ram import Ram

PREAMBLE, DELIMITER, PREAMBLE_BYTES, GAP_BYTES = 0x55, 0xD5, 8, 12

DRAFT = wiring.Signature(
    {
        "write": Out(1),
        "position": Out(POSITION_BITS),
        "byte": Out(8),
        "length": Out(POSITION_BITS),
        "finished": Out(1),
        "sent": In(1),
    }
)
"""From the pulse of ``finished`` to that of ``sent``, the rest must stand still."""


class Outbox(wiring.Component):
    """Adds the preamble, any padding, the frame check sequence and the gap after it."""

    draft: In(DRAFT)
    o: Out(SYMBOLS)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.sealer = sealer = Sealer()
        self._read_out(m, sealer.i)
        send, count, frame = Sender(m, self.o), Signal(range(GAP_BYTES)), sealer.o
        with m.FSM():
            with m.State("preamble"), m.If(frame.valid & send.room):
                last = count == PREAMBLE_BYTES - 1
                send(Mux(last, DELIMITER, PREAMBLE))
                m.d.sync += count.eq(count + 1)
                with m.If(last):
                    m.next = "frame"
            with m.State("frame"):
                m.d.comb += frame.ready.eq(send.room)
                m.d.sync += count.eq(1)
                with m.If(frame.valid & send.room):
                    send(frame.payload.byte, end=frame.payload.end)
                    with m.If(frame.payload.end):
                        m.next = "gap"
            with m.State("gap"), m.If(send.room):
                send(end=1)
                m.d.sync += count.eq(count + 1)
                with m.If(count == GAP_BYTES - 1):
                    m.d.sync += count.eq(0)
                    m.next = "preamble"
        return m

    def _read_out(self, m: Module, o: Any) -> None:
        """A byte in 3 cycles, which is twice the wire's rate at the slowest clock."""
        m.submodules.ram = ram = Ram(8, 1 << POSITION_BITS)
        draft, send, position = self.draft, Sender(m, o), Signal(POSITION_BITS)
        m.d.comb += ram.store(draft.position, draft.byte, when=draft.write)
        m.d.comb += ram.read_address.eq(position)
        byte, padding = delay(m, ram.read_data), delay(m, position >= draft.length, 2)
        end = padding & delay(m, position >= SHORTEST_FRAME)
        m.d.sync += draft.sent.eq(0)
        with m.FSM():
            with m.State("idle"):
                m.d.sync += position.eq(0)
                with m.If(draft.finished):
                    m.next = "address"
            with m.State("address"):
                m.next = "read"
            with m.State("read"):
                m.next = "send"
            with m.State("send"), m.If(send.room):
                send(Mux(padding, 0, byte), end=end)
                m.d.sync += [position.eq(position + 1), draft.sent.eq(end)]
                m.next = "address"
                with m.If(end):
                    m.next = "idle"
