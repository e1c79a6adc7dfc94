"""Turning each frame round: an answer is the request's own headers, with the two ends swapped."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.ethernet import packets as p
from rtl.io.ethernet.sending import DRAFT
from rtl.io.link.ports import SYMBOLS, Sender
from rtl.io.link.protocol import TOKEN_BYTES
from rtl.lib.pipeline import delay

ARP_REPLY, ECHO_REPLY, TIME_TO_LIVE = 2, 0, 64
IS_ARP_BIT, IS_UDP_BIT = 1, 4
"""Of the last byte of the type and of the protocol. The filter lets through only three kinds."""
SUMMED = {*range(p.PAYLOAD, p.IP_END)} - {
    field + n for field in (p.IP_LENGTH, p.IP_CHECKSUM) for n in range(2)
}


def _swap(first: int, second: int) -> dict[int, int]:
    """Two neighbouring fields of one size change places."""
    pairs = {place: place + second - first for place in range(first, second)}
    return pairs | {to: place for place, to in pairs.items()}


MOVES = {
    "any": _swap(p.DESTINATION_MAC, p.SOURCE_MAC),
    "arp": _swap(p.ARP_SENDER, p.ARP_TARGET),
    "ip": _swap(p.SOURCE_IP, p.DESTINATION_IP),
    "udp": _swap(p.SOURCE_PORT, p.DESTINATION_PORT),
}


def _changes(address: Value) -> dict[str, dict[int, Any]]:
    """New bytes, by their place in the request. A UDP checksum of zero stands for none."""
    return {
        "any": dict(enumerate(p.own_mac(address), p.DESTINATION_MAC)),
        "arp": {p.ARP_OPERATION + 1: ARP_REPLY} | dict(enumerate(p.own_mac(address), p.ARP_TARGET)),
        "ip": {p.IP_TTL: TIME_TO_LIVE},
        "ping": {p.ICMP_TYPE: ECHO_REPLY},
        "udp": {p.UDP_CHECKSUM: 0, p.UDP_CHECKSUM + 1: 0},
    }


class Responder(wiring.Component):
    """Answers ARP and ping itself. A datagram holds a ``request``, and takes its ``reply``."""

    i: In(SYMBOLS)
    address: In(32)
    request: Out(SYMBOLS)
    reply: In(SYMBOLS)
    draft: Out(DRAFT)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.ip_sum = ip_sum = p.OnesSum()
        m.submodules.ping_sum = ping_sum = p.OnesSum()
        i, draft, send = self.i, self.draft, Sender(m, self.request)
        position = Signal.like(draft.length)
        m.d.sync += draft.length.eq(position)  # A copy, since the outbox lies far away.
        arp, udp, count = Signal(), Signal(), Signal(range(TOKEN_BYTES))
        kinds = {"any": 1, "arp": arp, "ip": ~arp, "ping": ~arp & ~udp, "udp": udp}
        place, changed, new = self._look_up(m, position, kinds)
        summed, in_ping, at_type, at_protocol, at_last = (
            p.within(m, position, places)
            for places in (
                SUMMED,
                range(p.ICMP_TYPE, p.ICMP_CHECKSUM + 2),
                [p.ETHERTYPE + 1],
                [p.IP_PROTOCOL],
                [p.HEADERS_END - 1],
            )
        )
        patch_place, patch = self._patches(m, position, count[:3], udp, ip_sum, ping_sum)
        pulses = draft.write, draft.finished, ip_sum.add, ping_sum.add
        m.d.sync += [pulse.eq(0) for pulse in pulses]
        m.d.comb += [total.clear.eq(draft.sent) for total in (ip_sum, ping_sum)]

        def write(where: Any, byte: Any) -> None:
            m.d.sync += [draft.write.eq(1), draft.position.eq(where), draft.byte.eq(byte)]

        with m.FSM():
            with m.State("look up"):
                m.next = "copy"
            with m.State("copy"), m.If(i.valid):
                m.d.comb += i.ready.eq(1)
                byte = Mux(changed, new, i.payload.byte)
                with m.If(i.payload.end):
                    m.next = "measure"
                with m.Else():
                    write(place, byte)
                    m.d.sync += [position.eq(position + 1), ip_sum.add.eq(summed)]
                    m.d.sync += [ip_sum.byte.eq(byte), ping_sum.byte.eq(i.payload.byte)]
                    m.d.sync += ping_sum.add.eq(in_ping)
                    with m.If(at_type):
                        m.d.sync += arp.eq(i.payload.byte[IS_ARP_BIT])
                    with m.If(at_protocol):
                        m.d.sync += udp.eq(~arp & i.payload.byte[IS_UDP_BIT])
                    m.next = "look up"
                    with m.If(at_last & udp):
                        m.next = "token"
            with m.State("token"), m.If(i.valid):
                m.d.comb += i.ready.eq(1)
                m.d.sync += count.eq(count + 1)
                with m.If(count.all()):
                    m.next = "serve"
            with m.State("serve"):
                asked = Signal()
                m.d.comb += [i.ready.eq(send.room & ~asked), self.reply.ready.eq(1)]
                with m.If(i.valid & send.room & ~asked):
                    send(i.payload.byte, end=i.payload.end)
                    m.d.sync += asked.eq(i.payload.end)
                with m.If(self.reply.valid & self.reply.payload.end):
                    m.d.sync += asked.eq(0)
                    m.next = "measure"
                with m.Elif(self.reply.valid):
                    write(position, self.reply.payload.byte)
                    m.d.sync += position.eq(position + 1)
            with m.State("measure"):
                m.next = "choose"
                with m.If(arp):
                    m.d.sync += draft.finished.eq(1)
                    m.next = "sending"
            with m.State("choose"):
                m.next = "patch"
            with m.State("patch"):
                write(patch_place, patch)
                m.d.sync += [ip_sum.byte.eq(Mux(count < 2, patch, 0)), ping_sum.byte.eq(0)]
                m.d.sync += [ip_sum.add.eq(1), ping_sum.add.eq(1), count.eq(count + 1)]
                m.next = "measure"
                with m.If(count == 7):
                    m.d.sync += draft.finished.eq(1)
                    m.next = "sending"
            with m.State("sending"), m.If(draft.sent):
                m.d.sync += Cat(position, count, arp, udp).eq(0)
                m.next = "look up"
        return m

    def _look_up(self, m: Module, position: Value, kinds: dict[str, Any]) -> tuple[Value, ...]:
        """Where the byte at ``position`` goes, whether it changes, and to what; a cycle late."""
        place, changed, new = Signal.like(position), Signal(), Signal(8)
        m.d.sync += [place.eq(position), changed.eq(0), new.eq(0)]
        changes = _changes(self.address)
        with m.If(~position[p.TABLE_BITS :].any()), m.Switch(position[: p.TABLE_BITS]):
            for n in range(p.HEADERS_END):
                with m.Case(n):
                    for kind, present in kinds.items():
                        with m.If(present):
                            if n in MOVES.get(kind, ()):
                                m.d.sync += place[: p.TABLE_BITS].eq(MOVES[kind][n])
                            if n in changes[kind]:
                                m.d.sync += [changed.eq(1), new.eq(changes[kind][n])]
        return place, changed, new

    def _patches(
        self,
        m: Module,
        length: Value,
        step: Value,
        udp: Value,
        ip_sum: p.OnesSum,
        ping_sum: p.OnesSum,
    ) -> tuple[Value, Value]:
        """The place and byte of each of 8 last writes. The middle ones finish the sums' carries."""
        ip, datagram = (
            delay(m, (length - start)[: len(length)]) for start in (p.PAYLOAD, p.IP_END)
        )
        spare = p.IP_CHECKSUM
        patches = [
            (p.IP_LENGTH, ip[8:]),
            (p.IP_LENGTH + 1, ip[:8]),
            (Mux(udp, p.UDP_LENGTH, spare), datagram[8:]),
            (Mux(udp, p.UDP_LENGTH + 1, spare), datagram[:8]),
            *((Mux(udp, spare, p.ICMP_CHECKSUM + n), ping_sum.next) for n in range(2)),
            *((Const(p.IP_CHECKSUM + n), ~ip_sum.next) for n in range(2)),
        ]
        place, byte = Signal(p.TABLE_BITS), Signal(8)
        places, values = zip(*patches, strict=True)
        m.d.sync += [place.eq(Array(places)[step]), byte.eq(Array(values)[step])]
        return place, byte
