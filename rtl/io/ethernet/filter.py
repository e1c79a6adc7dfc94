"""Choosing, as they arrive, the frames that deserve an answer."""

from collections.abc import Iterable
from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.io.ethernet import packets as p
from rtl.io.link.frames import FrameBuffer
from rtl.io.link.ports import SYMBOLS
from rtl.io.link.protocol import CRC, CRC_BYTES, HEADER, NETWORK, SYMBOL, UDP_PORT, size_bytes
from rtl.lib.pipeline import delay, forward

SHORTEST_REQUEST = p.TOKEN_END + size_bytes(HEADER) + CRC_BYTES
ARP_REQUEST = bytes.fromhex("0806 0001 0800 06 04 0001")
IPV4_WITHOUT_OPTIONS = bytes.fromhex("0800 45")
ECHO_REQUEST = bytes([8, 0])
DO_NOT_FRAGMENT = 0x40
ROW_BITS = 3

Rule = dict[int, Any]
"""The byte that must stand at each of some positions."""


def _at(start: int, values: Iterable[Any]) -> Rule:
    return dict(enumerate(values, start))


def _look_up(m: Module, rule: Rule, position: Value) -> Value:
    """The byte that the rule wants there, or else 0. It takes two cycles, as the token is long."""
    rows = Array(Signal(8, name="row") for _ in range(1 << p.TABLE_BITS - ROW_BITS))
    m.d.sync += [row.eq(0) for row in rows]
    for place, value in rule.items():
        row, column = divmod(place, 1 << ROW_BITS)
        with m.If(position[:ROW_BITS] == column):
            m.d.sync += rows[row].eq(value)
    return delay(m, Value.cast(rows[position[ROW_BITS : p.TABLE_BITS]]))


def _rules(network: Any) -> dict[str, Rule]:
    address = p.split(network.address)
    return {
        "to_us": _at(p.DESTINATION_MAC, p.own_mac(network.address)),
        "to_all": _at(p.DESTINATION_MAC, [0xFF] * p.MAC_BYTES),
        "arp": _at(p.ETHERTYPE, ARP_REQUEST) | _at(p.ARP_TARGET_IP, address),
        "ip": _at(p.ETHERTYPE, IPV4_WITHOUT_OPTIONS)
        | {p.IP_FRAGMENT + 1: 0}
        | _at(p.DESTINATION_IP, address),
        "ping": {p.IP_PROTOCOL: p.ICMP} | _at(p.ICMP_TYPE, ECHO_REQUEST),
        "udp": {p.IP_PROTOCOL: p.UDP}
        | _at(p.DESTINATION_PORT, UDP_PORT.to_bytes(2, "big"))
        | _at(p.HEADERS_END, p.split(network.token)),
    }


class Filter(wiring.Component):
    """Passes ARP requests and pings for our address, and datagrams with the token and a right CRC.

    They come out without padding, frame check sequence or CRC. Symbols must be 5 cycles apart.
    """

    i: In(stream.Signature(SYMBOL, always_ready=True))
    network: In(NETWORK)
    o: Out(SYMBOLS)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.buffer = buffer = FrameBuffer()
        m.submodules.frame_crc = frame_crc = CRC.create()
        m.submodules.request_crc = request_crc = CRC.create()
        m.submodules.header_sum = header_sum = p.OnesSum()
        forward(m, buffer.o, self.o)
        symbol = delay(m, self.i.payload)
        byte = symbol.byte
        step = delay(m, self.i.valid & ~self.i.payload.end, reset=True)
        end = delay(m, self.i.valid & self.i.payload.end, reset=True)
        position, length = Signal(p.POSITION_BITS), Signal(p.POSITION_BITS)

        def so_far(condition: Value) -> Signal:
            """Whether it has held at every byte of this frame."""
            held = Signal(init=1)
            with m.If(end | step & ~condition):
                m.d.sync += held.eq(end)
            return held

        def ever(condition: Value) -> Value:
            return ~so_far(~condition)

        def obeys(rule: Rule) -> Signal:
            wanted = _look_up(m, rule, position)
            return so_far(~p.within(m, position, rule) | delay(m, self.i.payload.byte == wanted))

        is_ = {name: obeys(rule) for name, rule in _rules(self.network).items()}
        whole = so_far(~p.within(m, position, [p.IP_FRAGMENT]) | ((byte & ~DO_NOT_FRAGMENT) == 0))
        enabled = so_far(self.network.enabled)
        too_long = ever(delay(m, position == p.LONGEST_FRAME + CRC_BYTES))

        # The frame's useful part ends where its IP header says, or else with the headers.
        ip_length, in_length = Signal(16), p.within(m, position, [p.IP_LENGTH, p.IP_LENGTH + 1])
        with m.If(step & in_length):
            m.d.sync += ip_length.eq(Cat(byte, ip_length))
        m.d.sync += length.eq(Mux(is_["arp"], p.HEADERS_END, ip_length + p.PAYLOAD))
        in_headers = p.within(m, position, range(p.HEADERS_END))
        at_end = delay(m, position == length) & ~in_headers
        passed_end = ever(at_end)
        useful = ~at_end & ~passed_end
        with m.If(end | step):
            m.d.sync += position.eq(Mux(end, 0, position + 1))

        before_request = p.within(m, position, range(p.TOKEN_END))
        in_ip_header = p.within(m, position, range(p.PAYLOAD, p.IP_END))
        m.d.sync += [
            *(crc.data.eq(byte) for crc in (frame_crc, request_crc)),
            *(clear.eq(end) for clear in (frame_crc.start, request_crc.start, header_sum.clear)),
            frame_crc.valid.eq(step),
            request_crc.valid.eq(step & useful & ~before_request),
            header_sum.add.eq(step),
            header_sum.byte.eq(Mux(in_ip_header, byte, 0)),
        ]

        sound_header = (
            Cat(header_sum.next, header_sum.other).all() & ~ip_length[len(length) :].any()
        )
        ip = delay(m, is_["to_us"] & is_["ip"] & whole) & delay(m, sound_header)
        request = is_["udp"] & delay(m, request_crc.match_detected)
        request &= delay(m, length >= SHORTEST_REQUEST)
        kind = delay(m, (is_["to_us"] | is_["to_all"]) & is_["arp"] | ip & (is_["ping"] | request))
        sound = delay(m, frame_crc.match_detected) & passed_end & ~too_long & enabled
        m.d.sync += [
            buffer.i.payload.eq(symbol),
            buffer.i.valid.eq(step & useful | end),
            buffer.wanted.eq(kind & sound),
        ]
        m.d.comb += buffer.trim.eq(delay(m, is_["udp"] & ~is_["arp"], 2))
        return m
