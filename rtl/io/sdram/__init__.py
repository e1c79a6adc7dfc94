"""A controller for 32 MB of 16-bit SDR SDRAM, on the core's clock.

A beat is one burst of four. One row is open at a time, and consecutive rows lie in different banks:
the last burst in a row closes it, and the next row opens while that burst is still on the bus, so a
sequential stream stops only for refresh.
"""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.clocks import Clocks
from rtl.io.sdram.chip import (
    BURST,
    CAS_LATENCY,
    DATA_BITS,
    MODE_REGISTER,
    PRECHARGE_BIT,
    SDRAM_PINS,
    Command,
    Timing,
    refresh_interval,
)
from rtl.io.sdram.requests import Requests
from rtl.lib.pipeline import Queue, count, delay, forward
from rtl.lib.ports import MEMORY_PORT, transfer

PIN_REGISTERS = 3
"""A read passes the command register, an I/O cell on the way out and another on the way back."""
READ_QUEUE_BEATS = 8

# Power-up takes one step halfway through each refresh interval, well clear of any refresh.
WAKE_STEP = 28
PRECHARGE_STEP = WAKE_STEP + 27
"""ISSI's chip wants 200 microseconds with CKE high."""
MODE_STEP = PRECHARGE_STEP + 8


def _elapsed(m: Module, *waits: tuple[Value, int]) -> Value:
    """Whether each event is at least its number of cycles ago. Comes straight from a register."""
    pending = Signal(max(2, *(cycles - 1 for _, cycles in waits)))
    later = pending >> 1
    for event, cycles in waits:
        later |= event.replicate(cycles - 1)
    m.d.sync += pending.eq(later)
    return ~pending[0]


class SdramController(wiring.Component):
    """Serves requests in order, at one beat in four cycles. They wait until ``ready`` rises.

    Told to ``sleep`` while it has no requests, it powers the chip down, whose clock may then stop.
    """

    memory: In(MEMORY_PORT)
    pins: Out(SDRAM_PINS)
    ready: Out(1)
    slow: In(1)
    sleep: In(1)
    asleep: Out(1)

    def __init__(self, clocks: Clocks) -> None:
        self._clocks, self._timing = clocks, Timing.at(clocks.hz)
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.requests = beat = Requests()
        forward(m, self.memory.request, beat.i)
        read, write, refresh_due = Signal(), Signal(), Signal()
        m.d.comb += beat.step.eq(read | write)
        m.d.sync += self.memory.written.eq(write & beat.last)

        self._write_data(m, write)
        room = self._read_data(m, read)
        self._schedule(m, beat, read=read, write=write, refresh_due=refresh_due, room=room)
        self._keep_alive(m, refresh_due)
        return m

    def _schedule(
        self,
        m: Module,
        beat: Requests,
        *,
        read: Signal,
        write: Signal,
        refresh_due: Signal,
        room: Value,
    ) -> None:
        timing, pins, access = self._timing, self.pins, beat.step
        activate, precharge, refresh, opened, wrong_row = (Signal() for _ in range(5))
        write_to_precharge = BURST - 1 + timing.write_recovery

        # Reads and writes are decided a cycle ahead, so their waits are a cycle short.
        wanted = beat.valid & opened & ~wrong_row & ~refresh_due & ~access
        both = (activate, timing.row_to_column - 1), (write, BURST - 1)
        may_read = _elapsed(m, *both, (read, BURST - 1))
        may_write = _elapsed(m, *both, (read, CAS_LATENCY + BURST))
        m.d.sync += [
            read.eq(wanted & ~beat.write & may_read & room),
            write.eq(wanted & beat.write & may_write & self.memory.write.valid),
        ]

        closing = [beat.row_ends & (beat.address.bank == bank) for bank in range(4)]
        idle = Cat(
            _elapsed(
                m,
                (read & closes, BURST + timing.precharge),
                (write & closes, write_to_precharge + timing.precharge),
            )
            for closes in closing
        )
        rested = _elapsed(m, (precharge, timing.precharge), (refresh, timing.refresh))
        may_close = _elapsed(
            m, (activate, timing.row_active), (read, BURST), (write, write_to_precharge)
        )
        closed, may_open = ~opened & rested, self.ready & idle.bit_select(beat.address.bank, 1)
        m.d.comb += [
            activate.eq(closed & ~refresh_due & beat.valid & may_open),
            refresh.eq(closed & refresh_due & idle.all()),
            precharge.eq(opened & (refresh_due | wrong_row) & ~access & may_close & idle.all()),
        ]
        m.d.sync += [
            opened.eq(activate | opened & ~precharge & ~(access & beat.row_ends)),
            wrong_row.eq(beat.new_row | wrong_row & opened),
            refresh_due.eq(refresh_due & ~refresh),
        ]

        chosen = {
            Command.READ: read,
            Command.WRITE: write,
            Command.ACTIVATE: activate,
            Command.PRECHARGE: precharge,
            Command.REFRESH: refresh,
        }
        code = Cat(Cat(on for c, on in chosen.items() if c >> n & 1).any() for n in range(3))
        column = beat.address.column * BURST | (~access | beat.row_ends) << PRECHARGE_BIT
        m.d.sync += [
            pins.command.eq(code),
            pins.bank.eq(beat.address.bank),
            pins.address.eq(Mux(opened, column, beat.address.row)),
        ]

    def _keep_alive(self, m: Module, refresh_due: Signal) -> None:
        """Initialise the chip, then ask for a refresh in every interval."""
        pins, interval = self.pins, refresh_interval(self._clocks.hz)
        timer, step, precharged = Signal(range(interval)), Signal(range(MODE_STEP + 3)), Signal()
        last = self._clocks.follow(m, self.slow, lambda hz: refresh_interval(hz) - 2)
        wrap, drowsy = delay(m, timer == last, reset=True), Signal()
        halfway = delay(m, timer == interval // 2, reset=True)
        m.d.sync += timer.eq(Mux(wrap, 0, timer + 1))

        def at(number: int) -> Value:
            return delay(m, halfway & (step == number), reset=True)

        with m.If(wrap & precharged):
            m.d.sync += [refresh_due.eq(1), drowsy.eq(self.sleep)]
        # That refresh has closed every bank.
        with m.If(halfway & drowsy):
            m.d.sync += pins.clock_enable.eq(0)
        m.d.sync += self.asleep.eq(delay(m, drowsy & ~pins.clock_enable, PIN_REGISTERS, reset=True))
        with m.If(halfway & ~self.ready):
            m.d.sync += [step.eq(step + 1), self.ready.eq(step == MODE_STEP + 1)]
        with m.If(at(WAKE_STEP)):
            m.d.sync += pins.clock_enable.eq(1)
        with m.If(at(PRECHARGE_STEP)):
            m.d.sync += [
                pins.command.eq(Command.PRECHARGE),
                pins.address[PRECHARGE_BIT].eq(1),
                precharged.eq(1),
            ]
        with m.If(at(MODE_STEP)):
            m.d.sync += [
                pins.command.eq(Command.MODE),
                pins.bank.eq(0),
                pins.address.eq(MODE_REGISTER),
            ]
        m.d.sync += pins.mask.eq(~self.ready)

    def _write_data(self, m: Module, write: Value) -> None:
        words, driving = Signal(BURST * DATA_BITS, reset_less=True), Signal(BURST)
        m.d.sync += [
            words.eq(Mux(write, self.memory.write.payload, words >> DATA_BITS)),
            driving.eq(write.replicate(BURST) | driving >> 1),
        ]
        m.d.comb += [
            self.memory.write.ready.eq(write),
            self.pins.data_out.eq(words),
            self.pins.drive.eq(driving[0]),
        ]

    def _read_data(self, m: Module, read: Value) -> Value:
        """Gather bursts into beats. Returns whether the queue has room for one more."""
        m.submodules.beats = beats = Queue(BURST * DATA_BITS, READ_QUEUE_BEATS)
        words = Signal(BURST * DATA_BITS, reset_less=True)
        m.d.sync += words.eq(Cat(words[DATA_BITS:], self.pins.data_in))
        arrived = delay(m, read, PIN_REGISTERS + CAS_LATENCY + BURST, reset=True)
        m.d.comb += [beats.i.payload.eq(words), beats.i.valid.eq(arrived)]
        forward(m, beats.o, self.memory.read)

        promised = Signal(range(READ_QUEUE_BEATS + 1))
        count(m, promised, up=read, down=delay(m, transfer(beats.o), reset=True))
        return ~promised[-1]
