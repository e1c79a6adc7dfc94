"""Turning sorted candidates into boxes, one at a time and only as far as they are needed."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.anchors import ANCHOR
from rtl.boxes.memory import READ, TABLE_WRITE
from rtl.boxes.transform import FACTORS, REFERENCE, Transform
from rtl.isa.boxes import (
    BOX,
    BYTE,
    CANDIDATE,
    CELLS,
    COUNT_BITS,
    IMAGE_SIZE,
    LABEL_BITS,
    SCORE_BITS,
    SELECTION,
    Source,
)
from rtl.lib.pipeline import delay

SCORED_BOX = data.StructLayout({"box": BOX, "score": SCORE_BITS, "label": LABEL_BITS})


class Decoder(wiring.Component):
    """From ``start`` until ``stop`` or the last of ``count``, each box that is large enough.

    It never leaves a reply waiting, so it cannot hold up the reader's other clients. While
    ``gathering``, its candidates come from ``i`` for as long as there are ``more``, and a cell's
    classes share one decoding.
    """

    def __init__(self, *, gathers: bool) -> None:
        self._gathers = gathers
        super().__init__(
            {
                "start": In(1),
                "stop": In(1),
                "source": In(Source),
                "selection": In(SELECTION),
                "count": In(COUNT_BITS),
                "table": In(TABLE_WRITE),
                "gathering": In(1),
                "cells": In(CELLS),
                "i": In(stream.Signature(CANDIDATE)),
                "more": In(1),
                "bins_start": Out(1),
                "bins_first": Out(BYTE),
                "bins_found": In(1),
                "factors": In(FACTORS),
                "read": Out(READ),
                "anchor_index": Out(stream.Signature(COUNT_BITS)),
                "anchor": In(stream.Signature(ANCHOR)),
                "o": Out(stream.Signature(SCORED_BOX)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.transform = transform = Transform()
        selection, port, reply = self.selection, self.read.request, self.read.reply
        request, candidate = Signal(BYTE, reset_less=True), Signal(CANDIDATE, reset_less=True)
        image_size = Signal(IMAGE_SIZE, reset_less=True)
        reference = Signal(REFERENCE, reset_less=True)
        taken, asked = Signal(COUNT_BITS, reset_less=True), Signal(2)
        gathering, cells = self.gathering, self.cells
        unlabelled = delay(m, (self.source == Source.RPN) & ~gathering)
        anchored = delay(m, (self.source == Source.RPN) | gathering)

        def if_gathering(condition: Value) -> Value:
            # Yosys stumbles over the initial value of a register whose input is tied to zero.
            return delay(m, gathering & condition) if self._gathers else Const(0)

        binned = if_gathering(cells.bins.any())
        exhausted = delay(m, Mux(gathering, ~self.more, taken == self.count))
        decoded, repeated = Signal(), Signal()
        awaiting_box, awaiting_deltas = Signal(), Signal()
        m.d.comb += [
            port.payload.eq(request),
            reply.ready.eq(1),
            self.anchor_index.payload.eq(candidate.index),
            self.anchor.ready.eq(1),
            transform.table.eq(self.table),
            transform.identity.eq(delay(m, self.source == Source.LIST)),
            transform.image_size.eq(image_size),
            transform.min_size.eq(selection.min_size),
            transform.reference.eq(reference),
            transform.delta.eq(reply.payload.byte),
            transform.delta_valid.eq(reply.valid & awaiting_deltas | self.bins_found),
            transform.given.eq(binned),
            transform.factors.eq(self.factors),
            transform.stride[0].eq(Mux(gathering, cells.grid.stride_x, 0)),
            transform.stride[1].eq(Mux(gathering, cells.grid.stride_y, 0)),
            transform.moves_by_stride.eq(if_gathering(cells.moves_by_stride)),
            self.bins_first.address.eq(candidate.deltas),
            self.bins_first.lane.eq(cells.deltas.lane),
            self.o.payload.box.eq(transform.box),
            self.o.payload.score.eq(candidate.score),
            self.o.payload.label.eq(Mux(unlabelled, 0, candidate.channel)),
        ]
        for output in (port, self.anchor_index, self.o):
            with m.If(output.ready):
                m.d.sync += output.valid.eq(0)

        m.d.sync += self.bins_start.eq(0)

        def ask(address: Value) -> None:
            m.d.sync += [request.address.eq(address), port.valid.eq(1)]

        with m.If(awaiting_box):
            listed = BOX(reply.payload.word)
            for name, _ in BOX:
                corner = Mux(anchored, self.anchor.payload[name], listed[name])
                m.d.sync += reference[name].eq(corner)
            with m.If(reply.valid | self.anchor.valid):
                m.d.sync += [awaiting_box.eq(0), awaiting_deltas.eq(1)]

        with m.FSM():
            with m.State("idle"), m.If(self.start):
                m.d.sync += [self.busy.eq(1), taken.eq(0), decoded.eq(0)]
                ask(selection.image_size)
                m.next = "image size"
            with m.State("image size"):
                m.d.sync += image_size.eq(reply.payload.word)
                with m.If(reply.valid):
                    m.next = "next"
            with m.State("next"), m.If(~self.o.valid):
                with m.If(exhausted | self.stop):
                    m.d.sync += self.busy.eq(0)
                    m.next = "idle"
                with m.Elif(gathering):
                    m.next = "take"
                with m.Else():
                    m.d.sync += taken.eq(taken + 1)
                    ask(selection.candidates + taken)
                    m.next = "candidate"
            with m.State("take"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += repeated.eq(decoded & (self.i.payload.index == candidate.index))
                with m.If(self.i.valid):
                    m.d.sync += [candidate.eq(self.i.payload), decoded.eq(1)]
                    m.next = "recall"
                with m.Elif(exhausted):
                    m.next = "next"
            with m.State("recall"):
                with m.If(repeated):
                    m.d.sync += self.o.valid.eq(~transform.too_small)
                    m.next = "next"
                with m.Else():
                    m.next = "reference"
            with m.State("candidate"):
                m.d.sync += candidate.as_value().eq(reply.payload.word)
                with m.If(reply.valid):
                    m.next = "reference"
            with m.State("reference"):
                m.d.sync += [awaiting_box.eq(1), self.anchor_index.valid.eq(anchored)]
                ask(selection.boxes + candidate.index)
                # Two sides' divisions take longer than looking up the anchor.
                m.d.sync += [port.valid.eq(~anchored), self.bins_start.eq(binned)]
                with m.If(binned):
                    m.next = "transform"
                with m.Else():
                    m.next = "deltas"
            with m.State("deltas"), m.If(~port.valid & ~(anchored & awaiting_box)):
                ask(candidate.deltas)
                box = Mux(gathering, cells.deltas.lane[len(asked) :], candidate.channel)
                m.d.sync += [
                    request.lane.eq(Cat(asked[::-1], box)),
                    asked.eq(asked + 1),
                ]
                with m.If(asked.all()):
                    m.next = "transform"
            with m.State("transform"), m.If(transform.done):
                m.d.sync += [awaiting_deltas.eq(0), self.o.valid.eq(~transform.too_small)]
                m.next = "next"
        return m
