"""The PHY's pins, two bits at a time on its 50 MHz clock, and the crossing to the core's."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.fifo import AsyncFIFO
from amaranth.lib.wiring import In, Out

from rtl.io.link.ports import SYMBOLS
from rtl.io.link.protocol import SYMBOL
from rtl.lib.pipeline import delay

RMII_HZ = 50e6
RMII_PINS = wiring.Signature({"crs_dv": In(1), "rxd": In(2), "tx_en": Out(1), "txd": Out(2)})
RECEIVE_CYCLES = 5
"""The least between received symbols. A byte takes 6 cycles of the slowest core's clock."""
FIFO_DEPTH = 16


class Rmii(wiring.Component):
    """``received`` has what follows each preamble. In ``to_send``, an end is a byte of silence."""

    pins: Out(RMII_PINS)
    received: Out(stream.Signature(SYMBOL, always_ready=True))
    to_send: In(SYMBOLS)
    clocked: Out(1)
    """Whether the PHY's clock has ever run."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._receive(m)
        self._send(m)
        ticked = Signal()
        m.d.rmii += ticked.eq(1)
        m.submodules.clocked = FFSynchronizer(ticked, self.clocked)
        return m

    def _receive(self, m: Module) -> None:
        fifo = AsyncFIFO(width=SYMBOL.size, depth=FIFO_DEPTH, w_domain="rmii", r_domain="sync")
        m.submodules.received = fifo
        pins, byte, pair, in_frame, ended = self.pins, Signal(8), Signal(2), Signal(), Signal()
        m.d.comb += fifo.w_data.eq(Cat(byte, ended))
        m.d.rmii += [byte.eq(Cat(byte[2:], pins.rxd)), pair.eq(pair + 1), fifo.w_en.eq(0)]
        with m.If(~in_frame):
            delimiter = pins.crs_dv & (Cat(byte[-2:], pins.rxd) == 0b1101)
            m.d.rmii += [in_frame.eq(delimiter), pair.eq(0)]
        # While the PHY's buffer drains, CRS_DV is high for only the second half of each nibble.
        with m.Elif(pair[0]):
            m.d.rmii += [in_frame.eq(pins.crs_dv), ended.eq(~pins.crs_dv)]
            m.d.rmii += fifo.w_en.eq(pair[1] | ~pins.crs_dv)

        resting = Signal(RECEIVE_CYCLES - 1)
        take = fifo.r_rdy & ~resting[0]
        m.d.sync += [resting.eq(resting >> 1 | take.replicate(len(resting))), fifo.r_en.eq(take)]
        m.d.sync += self.received.valid.eq(fifo.r_en)
        with m.If(fifo.r_en):
            m.d.sync += self.received.payload.eq(fifo.r_data)

    def _send(self, m: Module) -> None:
        fifo = AsyncFIFO(width=SYMBOL.size, depth=FIFO_DEPTH, w_domain="sync", r_domain="rmii")
        m.submodules.to_send = fifo
        m.d.comb += self.to_send.ready.eq(delay(m, fifo.w_level < FIFO_DEPTH // 2))
        m.d.sync += fifo.w_data.eq(self.to_send.payload)
        m.d.sync += fifo.w_en.eq(self.to_send.valid & self.to_send.ready)

        symbol, byte, pair = SYMBOL(fifo.r_data), Signal(8), Signal(2)
        m.d.comb += [fifo.r_en.eq(pair == 0), self.pins.txd.eq(byte)]
        m.d.rmii += [pair.eq(pair + 1), byte.eq(byte >> 2)]
        with m.If(fifo.r_en):
            m.d.rmii += self.pins.tx_en.eq(fifo.r_rdy & ~symbol.end)
            with m.If(fifo.r_rdy & ~symbol.end):
                m.d.rmii += byte.eq(symbol.byte)
