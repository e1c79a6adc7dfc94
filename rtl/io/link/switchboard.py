"""Several links in front of one server."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.ports import SYMBOLS, Sender
from rtl.lib.ports import transfer


class Switchboard(wiring.Component):
    """Keeps to one link from a request's first byte to the end of its reply. Links take turns."""

    def __init__(self, remote: Sequence[bool]) -> None:
        self._remote = Cat(remote)
        super().__init__(
            {
                "requests": In(SYMBOLS).array(len(remote)),
                "replies": Out(SYMBOLS).array(len(remote)),
                "request": Out(SYMBOLS),
                "reply": In(SYMBOLS),
                "remote": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        turn, serving, listening = Signal(len(self._remote), init=1), Signal(), Signal()
        m.d.sync += self.remote.eq((turn & self._remote).any())
        with m.If(~serving):
            with m.If((turn & Cat(request.valid for request in self.requests)).any()):
                m.d.sync += [serving.eq(1), listening.eq(1)]
            with m.Else():
                m.d.sync += turn.eq(turn.rotate_left(1))

        send, held = Sender(m, self.request), Signal.like(self.reply.payload)
        offers = Cat(reply.valid for reply in self.replies)
        for chosen, request, reply in zip(turn, self.requests, self.replies, strict=True):
            m.d.comb += [request.ready.eq(chosen & listening & send.room), reply.payload.eq(held)]
            with m.If(transfer(request)):
                send(request.payload.byte, end=request.payload.end)
                m.d.sync += listening.eq(~request.payload.end)
            with m.If(reply.ready):
                m.d.sync += reply.valid.eq(0)

        m.d.comb += self.reply.ready.eq(~offers.any())
        with m.If(transfer(self.reply)):
            m.d.sync += [held.eq(self.reply.payload), offers.eq(turn)]
            with m.If(self.reply.payload.end):
                m.d.sync += [serving.eq(0), turn.eq(turn.rotate_left(1))]
        return m
