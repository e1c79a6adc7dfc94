"""Reading the logits of the cells that pass the gate, in the order that the scorer needs."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.boxes.memory import READ, Cursor
from rtl.boxes.scorer import LOGIT
from rtl.boxes.walker import Sweep
from rtl.isa.boxes import CELLS, COUNT_BITS, GRID_BITS, LABEL_BITS, Scoring
from rtl.lib.pipeline import Queue, assign, delay
from rtl.lib.ports import transfer

_READ_AHEAD = 16
_NOTE = data.StructLayout({"channel": LABEL_BITS, "sweep": Sweep, "column": GRID_BITS})


class Sifter(wiring.Component):
    """For each column, sweeps over its lead as channel 0 and its classes from channel 1 on.

    The scorer may have to wait for the decoder, which shares the reader. So no logit is asked for
    unless there is room to hold it.
    """

    def __init__(self, *, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "cells": In(CELLS),
                "columns": In(COUNT_BITS),
                "i": In(stream.Signature(GRID_BITS)),
                "read": Out(READ),
                "o": Out(stream.Signature(LOGIT)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.notes = notes = Queue(_NOTE, _READ_AHEAD)
        m.submodules.logits = logits = Queue(8, _READ_AHEAD)
        cells, request, reply = self.cells, self.read.request, self.read.reply
        note, running, opening = Signal(_NOTE, reset_less=True), Signal(), Signal(2)
        scoring = note.sweep == Sweep.SCORE
        first_sweep = delay(m, Mux(cells.scoring == Scoring.SOFTMAX, Sweep.MAXIMUM, Sweep.SCORE))
        last = delay(m, note.channel == Mux(scoring, cells.classes, cells.rivals))
        step = running & notes.i.ready & ~request.valid

        cursor = Cursor(m, request, self.columns, lanes=self._lanes)
        with m.If(~running):
            m.d.sync += [running.eq(self.i.valid), opening.eq(1)]
            m.d.sync += assign(note, column=self.i.payload, sweep=first_sweep, channel=0)
        with m.If(step):
            cursor.ask(Mux(opening[0], cells.lead, cells.logits), note.column, jump=opening.any())
            m.d.sync += [note.channel.eq(note.channel + 1), opening.eq(opening << 1)]
            with m.If(last):
                m.d.sync += [note.channel.eq(0), opening.eq(1), running.eq(~scoring)]
                m.d.sync += note.sweep.eq(Mux(note.sweep == Sweep.MAXIMUM, Sweep.SUM, Sweep.SCORE))

        noted = notes.o.payload
        deltas = cells.deltas.address + noted.column
        m.d.comb += [
            self.i.ready.eq(~running),
            notes.i.valid.eq(step),
            notes.i.payload.eq(note),
            reply.ready.eq(1),
            logits.i.valid.eq(reply.valid),
            logits.i.payload.eq(reply.payload.byte),
            self.o.valid.eq(logits.o.valid),
            *assign(self.o.payload, logit=logits.o.payload, index=noted.column),
            *assign(self.o.payload.visit, channel=noted.channel, sweep=noted.sweep, deltas=deltas),
            logits.o.ready.eq(self.o.ready),
            notes.o.ready.eq(transfer(self.o)),
            self.busy.eq(running | (notes.level != 0)),
        ]
        return m
