"""How a part plugs into the system."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.protocol import REPORT, SYMBOL, Page
from rtl.lib.pipeline import delay

SYMBOLS = stream.Signature(SYMBOL)
SETTINGS = data.StructLayout({"byte": 8, "pages": len(Page)})
"""A byte for the page whose bit is set, if any is."""


def part_ports(pins: wiring.Signature) -> dict[str, wiring.Member]:
    """A part sets only its own fields of ``report``. ``slow`` means the fallback clock."""
    return {"pins": Out(pins), "settings": In(SETTINGS), "report": Out(REPORT), "slow": In(1)}


class LinkPort(wiring.Component):
    """Gives whole, checked requests without their CRC, and takes each reply with its CRC."""

    remote = False
    """Whether its requests may come from someone who is not at the board."""

    def __init__(self, pins: wiring.Signature) -> None:
        super().__init__({"request": Out(SYMBOLS), "reply": In(SYMBOLS), **part_ports(pins)})


def page(m: Module, settings: Any, which: Page, layout: data.Layout) -> Any:
    """A page's settings. They shift in, so hold rubbish for a moment unless they are one byte."""
    held, near = Signal(-(-layout.size // 8) * 8, name=which.name.lower()), delay(m, settings)
    with m.If(near.pages[which]):
        m.d.sync += held.eq(Cat(held[8:], near.byte))
    return data.View(layout, held[: layout.size])


class Sender:
    """Drives a stream of symbols from registers, at up to one in two cycles."""

    def __init__(self, m: Module, o: Any) -> None:
        self._m, self._o, self.room = m, o, ~o.valid
        with m.If(o.ready):
            m.d.sync += o.valid.eq(0)

    def __call__(self, byte: Any = 0, *, end: Any = 0) -> None:
        o = self._o
        self._m.d.sync += [o.valid.eq(1), o.payload.byte.eq(byte), o.payload.end.eq(end)]
