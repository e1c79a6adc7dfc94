"""A link over 100 Mbit Ethernet: RMII, ARP, ping and UDP. It is deaf until it is paired."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring

from rtl.io.ethernet.filter import Filter
from rtl.io.ethernet.responder import Responder
from rtl.io.ethernet.rmii import RMII_PINS, Rmii
from rtl.io.ethernet.sending import Outbox
from rtl.io.link.ports import LinkPort, page
from rtl.io.link.protocol import NETWORK, Page
from rtl.lib.pipeline import forward


class EthernetLink(LinkPort):
    """Its pins are in the ``rmii`` domain. Nothing else waits on that clock."""

    remote = True

    def __init__(self) -> None:
        super().__init__(RMII_PINS)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.rmii = rmii = Rmii()
        m.submodules.filter = incoming = Filter()
        m.submodules.responder = responder = Responder()
        m.submodules.outbox = outbox = Outbox()
        network = page(m, self.settings, Page.NETWORK, NETWORK)
        wiring.connect(m, rmii.pins, wiring.flipped(self.pins))
        wiring.connect(m, rmii.received, incoming.i)
        wiring.connect(m, incoming.o, responder.i)
        forward(m, responder.request, self.request)
        forward(m, self.reply, responder.reply)
        wiring.connect(m, responder.draft, outbox.draft)
        wiring.connect(m, outbox.o, rmii.to_send)
        m.d.comb += [
            incoming.network.eq(network),
            responder.address.eq(network.address),
            self.report.has_ethernet.eq(1),
            self.report.phy_clock.eq(rmii.clocked),
        ]
        return m
