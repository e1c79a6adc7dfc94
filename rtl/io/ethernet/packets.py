"""Where each field lies in a frame, counted from its first byte, and the Internet checksum."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.io.link.protocol import MAC_PREFIX, TOKEN_BYTES

MAC_BYTES, IP_BYTES = 6, 4
DESTINATION_MAC, SOURCE_MAC, ETHERTYPE, PAYLOAD = 0, 6, 12, 14
ARP_OPERATION, ARP_SENDER, ARP_TARGET, ARP_TARGET_IP = 20, 22, 32, 38
IP_LENGTH, IP_FRAGMENT, IP_TTL, IP_PROTOCOL, IP_CHECKSUM = 16, 20, 22, 23, 24
SOURCE_IP, DESTINATION_IP, IP_END = 26, 30, 34
ICMP_TYPE, ICMP_CHECKSUM = 34, 36
SOURCE_PORT, DESTINATION_PORT, UDP_LENGTH, UDP_CHECKSUM = 34, 36, 38, 40
HEADERS_END = 42
"""For ARP, ping and UDP alike."""
TOKEN_END = HEADERS_END + TOKEN_BYTES
SHORTEST_FRAME, LONGEST_FRAME = 60, 1514
"""Without the frame check sequence."""
ICMP, UDP = 1, 17

POSITION_BITS = 11
TABLE_BITS = 6
"""Every header, and the token, lies in the first 64 bytes."""


def split(value: Value) -> list[Value]:
    return [value[start : start + 8] for start in range(0, len(value), 8)]


def own_mac(address: Value) -> list[Value]:
    return [*(Const(byte, 8) for byte in MAC_PREFIX), *split(address)]


def within(m: Module, position: Value, positions: Any) -> Signal:
    """Whether ``position`` was one of these, all in the headers, on the last cycle."""
    table, found = Const(sum(1 << n for n in positions), 1 << TABLE_BITS), Signal()
    m.d.sync += found.eq(table.bit_select(position[:TABLE_BITS], 1) & ~position[TABLE_BITS:].any())
    return found


class OnesSum(wiring.Component):
    """The ones' complement sum of 16-bit words, a byte at a time. Four zeros finish its carries.

    ``next`` is the half that the next byte will be added to.
    """

    clear: In(1)
    add: In(1)
    byte: In(8)
    next: Out(8)
    other: Out(8)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        carry = Signal()
        with m.If(self.clear):
            m.d.sync += Cat(self.next, self.other, carry).eq(0)
        with m.Elif(self.add):
            m.d.sync += self.next.eq(self.other)
            m.d.sync += Cat(self.other, carry).eq(self.next + self.byte + carry)
        return m
