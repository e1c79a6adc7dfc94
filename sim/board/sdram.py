"""A 256 Mbit x16 SDR SDRAM that reports any breach of its datasheet.

It takes its figures and command codes from the datasheets, not from the controller, and measures
each interval since the command that began it. The array itself is outside, behind ``cell``.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from rtl.clocks import Clocks
from rtl.io.sdram.chip import SDRAM_PINS
from rtl.lib.pipeline import delay

BANKS, ROW_BITS, COLUMN_BITS = 4, 13, 9
CHIP_BYTES = 2 * BANKS << ROW_BITS + COLUMN_BITS
BURST, CAS_LATENCY, MODE = 4, 3, 0x032
"""The only mode that is modelled: sequential bursts of four, for reads and writes."""

# Nanoseconds; docs/sdram.md gives their sources.
T_RCD, T_RP, T_RAS, T_RC, T_RRD, T_WR, T_RFC, T_MRD = 21, 21, 45, 67.5, 15, 15, 67.5, 15
T_RAS_MAX, T_POWER_UP, T_REFRESH_INTERVAL = 120_000, 200_000, 64e6 / 8192
FIRST_REFRESHES = 8
MOST_REFRESHES_OWED = 2

# RAS#, CAS# and WE#, as a datasheet's truth table gives them.
NOP, ACTIVATE, READ, WRITE = "111", "011", "101", "100"
PRECHARGE, REFRESH, SET_MODE, BURST_STOP = "010", "001", "000", "110"

FAULTS = data.StructLayout({"late": 16, "early": 16, "stuck": 16})
"""Data lines on which the FPGA finds the word before, the word after, or 0."""


class Breach(IntEnum):
    NONE = 0
    POWER_UP_PAUSE = 1
    INITIALISATION_ORDER = 2
    UNMODELLED_MODE_OR_COMMAND = 3
    ROW_NOT_OPEN = 4
    ROW_ALREADY_OPEN = 5
    T_RCD = 6
    T_RP = 7
    T_RAS = 8
    T_RAS_MAX = 9
    T_RC = 10
    T_RRD = 11
    T_WR = 12
    T_RFC = 13
    T_MRD = 14
    REFRESH_OVERDUE = 15
    BURST_CUT_SHORT = 16
    BUS_CONTENTION = 17
    WRITE_DATA_MISSING = 18
    POWER_DOWN = 19


class SdramModel(wiring.Component):
    """``breach`` holds the first rule that was broken.

    The harness answers ``cell`` (row, bank and column, from the top down) with ``cell_read`` before
    the next edge, and stores ``cell_write`` there when ``store`` is set. ``slow`` says which
    of its clocks it has, and ``stopping`` that this is about to stop.
    """

    pins: In(SDRAM_PINS)
    cell: Out(ROW_BITS + 2 + COLUMN_BITS)
    cell_read: In(16)
    cell_write: Out(16)
    store: Out(1)
    breach: Out(Breach)
    slow: In(1)
    stopping: In(1)
    faults: In(FAULTS)

    def __init__(self, clocks: Clocks) -> None:
        self._clock_hz, self._slow_hz = clocks.hz, clocks.fallback_hz or clocks.hz
        super().__init__()

    def _cycles(self, nanoseconds: float, rounded: Callable[[float], int] = math.ceil) -> Value:
        slow, usual = (rounded(nanoseconds * hz / 1e9) for hz in (self._slow_hz, self._clock_hz))
        return Mux(self.slow, slow, usual)

    def _within(self, m: Module, event: Value, nanoseconds: float) -> Value:
        """Whether less than that time has passed since the last ``event``."""
        cycles = self._cycles(nanoseconds)
        left = Signal.like(cycles)
        m.d.sync += left.eq(Mux(event, cycles - 1, left - (left != 0)))
        return left != 0

    def _forbid(self, m: Module, breach: Breach, condition: Value) -> None:
        with m.If(condition & (self.breach == Breach.NONE)):
            m.d.sync += self.breach.eq(breach)

    def _is(self, *commands: str) -> Value:
        """With CKE low, the chip takes no commands."""
        return (~self.pins.command).matches(*commands) & self.pins.clock_enable

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        rows = Array(Signal(ROW_BITS, name=f"row{bank}") for bank in range(BANKS))
        with m.If(self._is(ACTIVATE)):
            m.d.sync += rows[self.pins.bank].eq(self.pins.address)
        self._move_data(m, rows[self.pins.bank])
        for bank in range(BANKS):
            self._check_bank(m, bank)
        self._check_chip(m)
        return m

    def _move_data(self, m: Module, row: Any) -> None:
        pins, access = self.pins, self._is(READ, WRITE)
        left, was_writing = Signal(range(BURST)), Signal()
        reading = self._is(READ) | (left != 0) & ~was_writing
        writing = self._is(WRITE) | (left != 0) & was_writing
        cell = Mux(
            access,
            Cat(pins.address[:COLUMN_BITS], pins.bank, row),
            Cat((self.cell[:2] + 1)[:2], self.cell[2:]),
        )
        m.d.sync += [
            left.eq(Mux(access, BURST - 1, left - (left != 0))),
            was_writing.eq(writing),
            self.cell.eq(cell),
            self.cell_write.eq(pins.data_out),
            self.store.eq(writing & ~pins.mask),
        ]
        # Outside its one cycle a word is inverted, so that a capture off by one cannot pass.
        will_drive = delay(m, reading, CAS_LATENCY - 1) & ~delay(m, pins.mask)
        word = delay(m, self.cell_read, CAS_LATENCY - 2)
        after = Mux(will_drive, word, ~word)
        driving, now, before = delay(m, will_drive), delay(m, after), delay(m, after, 2)
        wrong = (now ^ before) & self.faults.late | (now ^ after) & self.faults.early
        m.d.comb += pins.data_in.eq((now ^ wrong) & ~self.faults.stuck)

        self._forbid(m, Breach.BURST_CUT_SHORT, access & (left != 0))
        self._forbid(m, Breach.BUS_CONTENTION, pins.drive & (driving | delay(m, driving)))
        self._forbid(m, Breach.WRITE_DATA_MISSING, writing & ~pins.drive)

    def _check_bank(self, m: Module, bank: int) -> None:
        pins = self.pins
        here, a10 = pins.bank == bank, pins.address[10]
        activate, read, write = (self._is(command) & here for command in (ACTIVATE, READ, WRITE))
        precharge = self._is(PRECHARGE) & (here | a10)
        needs_idle = activate | self._is(REFRESH, SET_MODE)

        last_word_in = delay(m, write, BURST - 1)
        recovery = max(2, math.ceil(T_WR * self._clock_hz / 1e9))
        closes_itself = delay(m, read & a10, BURST) | delay(m, write & a10, BURST - 1 + recovery)
        closes = precharge | closes_itself
        opened, closing = Signal(), Signal()
        m.d.sync += [
            opened.eq(activate | opened & ~closes),
            closing.eq((read | write) & a10 | closing & ~closes),
        ]
        in_burst = Cat(delay(m, read | write, n) for n in range(1, BURST)).any()

        for breach, condition in {
            Breach.ROW_NOT_OPEN: (read | write) & (~opened | closing),
            Breach.ROW_ALREADY_OPEN: needs_idle & opened,
            Breach.BURST_CUT_SHORT: precharge & (in_burst | closing),
            Breach.T_RCD: (read | write) & self._within(m, activate, T_RCD),
            Breach.T_RC: activate & self._within(m, activate, T_RC),
            Breach.T_RP: needs_idle & self._within(m, closes, T_RP),
            Breach.T_RAS: closes & self._within(m, activate, T_RAS),
            Breach.T_RAS_MAX: opened & ~self._within(m, activate, T_RAS_MAX),
            Breach.POWER_DOWN: opened & ~pins.clock_enable,
            Breach.T_WR: precharge & self._within(m, last_word_in, T_WR),
        }.items():
            self._forbid(m, breach, condition)

    def _check_chip(self, m: Module) -> None:
        pins, command = self.pins, self.pins.clock_enable & ~self._is(NOP)
        started, precharged, mode_set = Signal(), Signal(), Signal()
        refreshes = Signal(range(FIRST_REFRESHES + 1))
        initialised = mode_set & (refreshes == FIRST_REFRESHES)
        m.d.sync += [
            started.eq(1),
            precharged.eq(precharged | self._is(PRECHARGE) & pins.address[10]),
            mode_set.eq(mode_set | self._is(SET_MODE)),
            refreshes.eq(refreshes + (self._is(REFRESH) & (refreshes != FIRST_REFRESHES))),
        ]
        pausing = ~started | self._within(m, ~started, T_POWER_UP)
        # Alliance counts the pause with CKE low, and ISSI with it high.
        waking = self._within(m, ~pins.clock_enable, T_POWER_UP)

        falling = delay(m, pins.clock_enable) & ~pins.clock_enable
        busy = self._within(m, self._is(REFRESH), T_RFC)

        # Refreshing early earns no credit, so this also bounds the time between any two.
        interval = self._cycles(T_REFRESH_INTERVAL, math.floor)
        owed = Signal.like((MOST_REFRESHES_OWED + 1) * interval)
        with m.If(self._is(REFRESH)):
            m.d.sync += owed.eq(Mux(owed >= interval, owed + 1 - interval, 0))
        with m.Elif(precharged):
            m.d.sync += owed.eq(owed + 1)

        for breach, condition in {
            Breach.POWER_UP_PAUSE: pausing & (pins.clock_enable | started & ~pins.mask)
            | waking & command,
            Breach.INITIALISATION_ORDER: self._is(REFRESH, SET_MODE) & ~precharged
            | self._is(ACTIVATE) & ~initialised,
            Breach.UNMODELLED_MODE_OR_COMMAND: self._is(BURST_STOP)
            | self._is(SET_MODE) & (Cat(pins.address, pins.bank) != MODE),
            Breach.POWER_DOWN: falling & (busy | (pins.command != 0))
            | self.stopping & pins.clock_enable,
            Breach.T_RRD: self._is(ACTIVATE) & self._within(m, self._is(ACTIVATE), T_RRD),
            Breach.T_RFC: command & busy,
            Breach.T_MRD: command & self._within(m, self._is(SET_MODE), T_MRD),
            Breach.REFRESH_OVERDUE: owed > MOST_REFRESHES_OWED * interval,
        }.items():
            self._forbid(m, breach, condition)
