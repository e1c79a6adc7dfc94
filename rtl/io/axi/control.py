"""The AXI4-Lite registers through which a host runs the core."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from rtl.io.axi.bus import ADDRESS_BITS, AXI_LITE, LITE_ADDRESS_BITS, LITE_BYTES, PAGE_BITS
from rtl.io.axi.registers import (
    COUNTER_REGISTERS,
    COUNTERS_OFFSET,
    REGISTER_BITS,
    SETTINGS,
    Access,
    Register,
)
from rtl.lib.pipeline import delay
from rtl.lib.ports import BURST_BEATS, CONTROL_PORT, transfer

READ_CYCLES = 2
"""From a read's address to its value: one cycle to hold the address, and one for the counters."""

FieldSignals = dict[tuple[str, str], Signal]


class AxiControl(wiring.Component):
    """``rtl.io.axi.registers`` as a slave that serves one read and one write at a time.

    Every response is OKAY, since an error would kill a host's process: what is not mapped reads as
    0 and ignores writes.
    """

    def __init__(self, identity: int) -> None:
        self._identity = identity
        super().__init__(
            {
                "bus": In(AXI_LITE),
                "control": Out(CONTROL_PORT),
                "base_page": Out(ADDRESS_BITS - PAGE_BITS),
                "pages": Out(REGISTER_BITS - PAGE_BITS),
                "irq": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fields = {
            (register.name, field.name): Signal(field.width, name=f"{register.name}_{field.name}")
            for register in SETTINGS
            for field in register.fields
        }
        start, busy = fields["control", "start"], fields["status", "busy"]
        done = fields["interrupt", "done"]
        self._serve_writes(m, fields, busy)
        self._serve_reads(m, fields)

        m.d.comb += [
            fields["identity", "value"].eq(self._identity),
            fields["status", "code"].eq(self.control.status),
            self.control.start.eq(start & ~busy),
            self.control.entry.eq(fields["entry", "value"].shift_left(exact_log2(BURST_BEATS))),
            self.base_page.eq(Cat(fields["base_low", "value"], fields["base_high", "value"])),
            self.pages.eq(fields["size", "value"]),
        ]
        with m.If(self.control.start):
            m.d.sync += [busy.eq(1), done.eq(0)]
        with m.Elif(busy & ~self.control.busy):
            m.d.sync += [busy.eq(0), done.eq(1)]
        m.d.sync += self.irq.eq(done & fields["interrupt_enable", "done"])
        return m

    def _serve_writes(self, m: Module, fields: FieldSignals, busy: Value) -> None:
        aw, w, b = self.bus.aw, self.bus.w, self.bus.b
        # A master keeps both offers up until they are taken, so they are taken a cycle later.
        taking = Signal()
        m.d.sync += taking.eq(aw.valid & w.valid & ~b.valid & ~taking)
        m.d.comb += [aw.ready.eq(taking), w.ready.eq(taking)]
        with m.If(taking | b.ready):
            m.d.sync += b.valid.eq(taking)

        strobes = Cat(strobe.replicate(8) for strobe in w.payload.strb)
        for register in SETTINGS:
            chosen = taking & _selects(aw.payload.addr, register)
            for field in register.fields:
                held = fields[register.name, field.name]
                written = strobes.bit_select(field.low, field.width)
                ones = w.payload.data.bit_select(field.low, field.width) & written
                match register.access:
                    case Access.PULSE:
                        m.d.sync += held.eq(chosen & ones)
                    case Access.CLEAR:
                        with m.If(chosen):
                            m.d.sync += held.eq(held & ~ones)
                    case Access.WRITE | Access.WRITE_IDLE:
                        with m.If(chosen & ~(busy & (register.access is Access.WRITE_IDLE))):
                            m.d.sync += held.eq(held & ~written | ones)

    def _serve_reads(self, m: Module, fields: FieldSignals) -> None:
        ar, r = self.bus.ar, self.bus.r
        address = Signal(LITE_ADDRESS_BITS)
        reading = Signal()
        m.d.comb += ar.ready.eq(~reading)
        with m.If(transfer(ar)):
            m.d.sync += [address.eq(ar.payload.addr), reading.eq(1)]
        with m.If(transfer(r)):
            m.d.sync += [r.valid.eq(0), reading.eq(0)]

        index = _word(address) - COUNTERS_OFFSET // LITE_BYTES
        m.d.comb += self.control.counter_index.eq(index)
        with m.If(delay(m, transfer(ar), READ_CYCLES, reset=True)):
            m.d.sync += [r.valid.eq(1), r.payload.data.eq(0)]
            with m.If(Cat(_selects(address, counter) for counter in COUNTER_REGISTERS).any()):
                m.d.sync += r.payload.data.eq(self.control.counter)
            for register in SETTINGS:
                with m.If(_selects(address, register)):
                    for field in register.fields:
                        bits = r.payload.data.bit_select(field.low, field.width)
                        m.d.sync += bits.eq(fields[register.name, field.name])


def _selects(address: Value, register: Register) -> Value:
    return _word(address) == register.offset // LITE_BYTES


def _word(address: Value) -> Value:
    return address[exact_log2(LITE_BYTES) :]
