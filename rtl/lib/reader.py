"""Reading the scratchpad while remembering what each word is for."""

from typing import Any

from amaranth.hdl import Module, ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.operands import ADDRESS_BITS
from rtl.lib.pipeline import Queue, assign
from rtl.lib.ports import READS_IN_FLIGHT, read_port, word_layout


class TaggedReader(wiring.Component):
    """Pairs each request's ``tag`` with its word. A ``padding`` request reads nothing."""

    def __init__(self, tag: ShapeLike, *, lanes: int) -> None:
        self._note = data.StructLayout({"padding": 1, "tag": tag})
        request = data.StructLayout({"address": ADDRESS_BITS, **self._note.members})
        reply = data.StructLayout({"word": word_layout(lanes), **self._note.members})
        super().__init__(
            {
                "i": In(stream.Signature(request)),
                "o": Out(stream.Signature(reply)),
                "read": Out(read_port(lanes)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.notes = notes = Queue(self._note, READS_IN_FLIGHT)
        request, note = self.i.payload, notes.o.payload
        sent = request.padding | self.read.address.ready
        arrived = note.padding | self.read.data.valid
        m.d.comb += [
            self.read.address.payload.eq(request.address),
            self.read.address.valid.eq(self.i.valid & ~request.padding & notes.i.ready),
            *assign(notes.i.payload, padding=request.padding, tag=request.tag),
            notes.i.valid.eq(self.i.valid & sent),
            self.i.ready.eq(notes.i.ready & sent),
            *assign(
                self.o.payload, word=self.read.data.payload, padding=note.padding, tag=note.tag
            ),
            self.o.valid.eq(notes.o.valid & arrived),
            notes.o.ready.eq(self.o.ready & arrived),
            self.read.data.ready.eq(self.o.ready & notes.o.valid & ~note.padding),
        ]
        return m
