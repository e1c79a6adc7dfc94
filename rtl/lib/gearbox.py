"""Changing the width of a stream by a whole factor, lowest part first."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.lib.ports import transfer


class Gearbox(wiring.Component):
    """The narrow side moves on every cycle. The ratio of the widths is a power of two."""

    def __init__(self, input_bits: int, output_bits: int) -> None:
        super().__init__(
            {"i": In(stream.Signature(input_bits)), "o": Out(stream.Signature(output_bits))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        narrow, wide = sorted((len(self.i.payload), len(self.o.payload)))
        part = Signal(range(wide // narrow))
        if len(self.i.payload) == wide:
            m.d.comb += [
                self.o.payload.eq(self.i.payload.word_select(part, narrow)),
                self.o.valid.eq(self.i.valid),
                self.i.ready.eq(self.o.ready & part.all()),
            ]
            with m.If(transfer(self.o)):
                m.d.sync += part.eq(part + 1)
            return m

        gathered = Signal(wide, reset_less=True)
        m.d.comb += [self.o.payload.eq(gathered), self.i.ready.eq(self.o.ready | ~self.o.valid)]
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid & part.all())
            m.d.sync += gathered.word_select(part, narrow).eq(self.i.payload)
            with m.If(self.i.valid):
                m.d.sync += part.eq(part + 1)
        return m
