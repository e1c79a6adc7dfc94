"""Starting the core the moment that it is free, and keeping what each run reported."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.protocol import RECORD
from rtl.io.memory import ADDRESS_BITS
from rtl.isa.header import Status
from rtl.lib.pipeline import delay
from rtl.lib.ports import CONTROL_PORT, COUNTER_BITS
from rtl.lib.ram import Ram

RECORD_WORDS = RECORD.size // COUNTER_BITS
CORE_CYCLES = 3
"""From the launcher to the core and back, through a register each way."""

ORDERS = stream.Signature(data.StructLayout({"entry": ADDRESS_BITS, "run": 8}))
RUNS = wiring.Signature(
    {
        "order": Out(ORDERS),
        "busy": In(1),
        "finished": In(8),
        "odd": Out(1),
        "word_index": Out(range(RECORD_WORDS)),
        "word": In(COUNTER_BITS),
    }
)
"""``word`` is from the record of the latest odd or even run, a few cycles after it is asked for."""
AUTOMATIC_RUNS = wiring.Signature({"order": Out(ORDERS), "done": In(1), "status": In(Status)})


class Launcher(wiring.Component):
    """A record follows the core's counters during its run, and stands until the run after next."""

    host: In(RUNS)
    automatic: In(AUTOMATIC_RUNS)
    core: Out(CONTROL_PORT)
    busy: Out(1)
    status: Out(Status)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        host, automatic, core = self.host, self.automatic, self.core
        index_bits = len(host.word_index)
        m.submodules.records = records = Ram(COUNTER_BITS, 2 << index_bits)
        order, recording = Signal.like(host.order.payload), Signal()
        start, by_host = Signal(), Signal()
        index, timer = Signal(index_bits), Signal(index_bits + 2)

        answered = delay(m, index, CORE_CYCLES)
        word = Mux(answered == RECORD_WORDS - 1, self.status, delay(m, core.counter))
        m.d.sync += [
            index.eq(index + 1),
            timer.eq(timer + 1),
            *records.store(Cat(answered, order.run[0]), word, when=recording),
            records.read_address.eq(Cat(host.word_index, host.odd)),
            host.word.eq(records.read_data),
            core.counter_index.eq(index),
            core.entry.eq(order.entry),
            core.start.eq(start),
            self.busy.eq(core.busy),
            self.status.eq(core.status),
            *(pulse.eq(0) for pulse in (start, automatic.done)),
        ]
        m.d.comb += automatic.status.eq(self.status)

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += by_host.eq(host.order.valid)
                with m.If(host.order.valid | automatic.order.valid):
                    m.next = "take"
            with m.State("take"):
                m.d.comb += [host.order.ready.eq(by_host), automatic.order.ready.eq(~by_host)]
                m.d.sync += order.eq(Mux(by_host, host.order.payload, automatic.order.payload))
                m.d.sync += start.eq(1)
                m.next = "starting"
            with m.State("starting"), m.If(self.busy):
                m.d.sync += recording.eq(1)
                m.next = "running"
            with m.State("running"):
                m.d.sync += timer.eq(0)
                with m.If(~self.busy):
                    m.next = "copying"
            with m.State("copying"), m.If(timer[-1]):
                m.d.sync += [recording.eq(0), host.finished.eq(order.run), automatic.done.eq(1)]
                m.next = "idle"
        m.d.sync += host.busy.eq(host.order.valid | ~fsm.ongoing("idle"))
        return m
