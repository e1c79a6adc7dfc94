"""The order in which logits are read: by cell, then sweep, then channel."""

import enum
from typing import Any

from amaranth.hdl import Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.boxes import BYTE, COUNT_BITS, LABEL_BITS, SCAN
from rtl.isa.operands import ADDRESS_BITS
from rtl.lib.counting import Tally

DELTAS_PER_BOX = 4


class Sweep(enum.Enum):
    """Softmax goes over a cell's channels three times. All else needs only the last sweep."""

    SCORE = 0
    MAXIMUM = 1
    SUM = 2


VISIT = data.StructLayout(
    {"channel": LABEL_BITS, "deltas": ADDRESS_BITS, "sweep": Sweep, "ends_cell": 1}
)


class Walker(wiring.Component):
    """From ``start``, a request every other cycle, with ``visit`` saying what it is for."""

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "start": In(1),
                "scan": In(SCAN),
                "cells": In(COUNT_BITS),
                "softmax": In(1),
                "request": Out(stream.Signature(BYTE)),
                "visit": Out(VISIT),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        scan = self.scan
        tallies = [Tally(m, total) for total in (scan.channels, scan.columns, self.cells)]
        channels, columns, cells = tallies
        channel, sweep = Signal(LABEL_BITS, reset_less=True), Signal(Sweep, reset_less=True)
        request, visit = Signal(BYTE, reset_less=True), Signal(VISIT, reset_less=True)
        running, step = Signal(), Signal()
        first_sweep = Mux(self.softmax, Sweep.MAXIMUM, Sweep.SCORE)
        ends_cell = channels.last & (sweep == Sweep.SCORE)

        def cursor(tensor: data.View, channels_per_word: int) -> Value:
            cell, block = (Signal(ADDRESS_BITS, reset_less=True) for _ in range(2))
            with m.If(self.start):
                m.d.sync += cell.eq(tensor.address)
            with m.Elif(step & ends_cell):
                m.d.sync += cell.eq(cell + Mux(columns.last, tensor.row_step, Const(1)))
            with m.If(self.start | step & channels.last):
                m.d.sync += block.eq(0)
            with m.Elif(step & channel[: channels_per_word.bit_length() - 1].all()):
                m.d.sync += block.eq(block + scan.columns)
            return cell + block

        source = cursor(scan.source, self._lanes)
        deltas = cursor(scan.deltas, self._lanes // DELTAS_PER_BOX)
        m.d.comb += [
            step.eq(running & ~self.request.valid),
            self.request.payload.eq(request),
            self.visit.eq(visit),
            self.busy.eq(running | self.request.valid),
        ]
        with m.If(self.request.ready):
            m.d.sync += self.request.valid.eq(0)
        with m.If(self.start):
            m.d.sync += [running.eq(self.cells != 0), channel.eq(0), sweep.eq(first_sweep)]
            for tally in tallies:
                tally.restart()
        with m.Elif(step):
            m.d.sync += [
                self.request.valid.eq(1),
                request.address.eq(source),
                request.lane.eq(channel),
                visit.channel.eq(channel),
                visit.deltas.eq(deltas),
                visit.sweep.eq(sweep),
                visit.ends_cell.eq(ends_cell),
                channel.eq(Mux(channels.last, 0, channel + 1)),
            ]
            channels.step()
            with m.If(ends_cell):
                m.d.sync += [sweep.eq(first_sweep), running.eq(~cells.last)]
                columns.step()
                cells.step()
            with m.Elif(channels.last):
                m.d.sync += sweep.eq(Mux(sweep == Sweep.MAXIMUM, Sweep.SUM, Sweep.SCORE))
        return m
